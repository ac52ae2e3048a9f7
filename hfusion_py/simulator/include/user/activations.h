// Activations, softmax and RMSNorm, in the ND format.
#pragma once

#include "library.h"
#include "tiling/structs.h"

namespace AscendC {

struct SoftMaxShapeInfo {
  uint32_t srcM = 0, srcK = 0, oriSrcM = 0, oriSrcK = 0;
};

}  // namespace AscendC

namespace npu_model {

inline double Swish(double x, double beta) { return x / (1 + std::exp(-beta * x)); }

// The rows of a softmax or a norm. A result for each row fills a block.
class Rows : public LibraryCall {
 public:
  template <typename T>
  Rows(Call call, const LocalTensor<T>& src, const LocalTensor<uint8_t>& tmp,
       const SoftMaxTiling& tiling, AscendC::SoftMaxShapeInfo given, int steps)
      : LibraryCall(OfFloats<T>(call), src, src.GetSize(), steps, tmp),
        rows(given.srcM ? given.srcM : tiling.srcM),
        pitch(given.srcM ? given.srcK : tiling.srcK),
        columns(given.srcM ? given.oriSrcK : pitch),
        x(Read(src, rows * pitch)),
        maxima(rows, -INFINITY),
        sums(rows) {
    Require(call, rows && columns, "neither the tiling nor the shape gives the size of its rows");
  }

  template <typename Visit>
  void Each(Visit visit) {
    for (uint64_t row = 0; row < rows; ++row)
      for (uint64_t i = row * pitch; i < row * pitch + columns; ++i) visit(row, i);
  }
  void Exponentiate() {
    Each([&](uint64_t row, uint64_t i) {
      maxima[row] = x[i] <= maxima[row] || std::isnan(maxima[row]) ? maxima[row] : x[i];
    });
    Each([&](uint64_t row, uint64_t i) { sums[row] += x[i] = std::exp(x[i] - maxima[row]); });
  }
  template <typename T>
  Doubles ReadBlocks(const LocalTensor<T>& from) const {
    Doubles blocks = Read(from, rows * 32 / sizeof(T)), values(rows);
    for (uint64_t row = 0; row < rows; ++row) values[row] = blocks[row * 32 / sizeof(T)];
    return values;
  }
  template <typename T>
  void WriteBlocks(const LocalTensor<T>& to, const Doubles& values) const {
    for (uint64_t row = 0; row < rows && to.GetSize(); ++row)
      Write(to, Doubles(32 / sizeof(T), values[row]), row * 32 / sizeof(T));
  }

  uint64_t rows, pitch, columns;
  Doubles x, maxima, sums;
};

}  // namespace npu_model

namespace AscendC {

template <typename T, bool isReuseSource = false>
void Swish(NPU_MODEL_DST_SRC, uint32_t count, T beta, NPU_MODEL_SITE) {
  EachLane(npu_model::OfFloats<T>({"Swish", site}), 4, dst, {}, count, npu_model::Swish, src, beta);
}
template <typename T, bool isReuseSource = false>
void Silu(NPU_MODEL_DST_SRC, uint32_t count, NPU_MODEL_SITE) {
  EachLane(npu_model::OfFloats<T>({"Silu", site}), 4, dst, {}, count, npu_model::Swish, src, 1.0);
}
NPU_MODEL_LIBRARY_CALL(FasterGelu,
                       (typename T, bool highPrecision = false, bool highPerformance = false),
                       (NPU_MODEL_DST_SRC), src,
                       EachLane(npu_model::OfFloats<T>(call), 6, dst, tmp, count, npu_model::Swish,
                                src, 1.702))
NPU_MODEL_LIBRARY_CALL(SwiGLU, NPU_MODEL_REUSING,
                       (NPU_MODEL_DST_SRC, const LocalTensor<T>& gate, float beta), src,
                       EachLane(
                           npu_model::OfFloats<T>(call), 5, dst, tmp, count,
                           [](double x, double g, double b) { return x * npu_model::Swish(g, b); },
                           src, gate, beta))
NPU_MODEL_LIBRARY_CALL(GeGLU, NPU_MODEL_REUSING, (NPU_MODEL_DST_SRC, const LocalTensor<T>& gate),
                       src,
                       EachLane(
                           npu_model::OfFloats<T>(call), 8, dst, tmp, count,
                           [](double x, double g) {
                             return x * npu_model::Swish(
                                            g, 1.5957691216057308 * (1 + 0.044715 * g * g));
                           },
                           src, gate))

#define NPU_MODEL_SOFTMAX_REST \
  const SoftMaxTiling &tiling, const SoftMaxShapeInfo &shape = {}, NPU_MODEL_SITE
#define NPU_MODEL_ROW_RESULTS                                                       \
  const LocalTensor<T>&dst, const LocalTensor<U>&sums, const LocalTensor<U>&maxima, \
      const LocalTensor<T>&src

// LogSoftMax takes the logarithm to base 10, as the vendor documents.
#define NPU_MODEL_SOFTMAX(Name, finish, ...)                                                      \
  template <typename T, __VA_ARGS__, bool isDataFormatNZ = false, typename U>                     \
  void Name(NPU_MODEL_ROW_RESULTS, const LocalTensor<uint8_t>& tmp, NPU_MODEL_SOFTMAX_REST) {     \
    npu_model::Require({#Name, site}, !isDataFormatNZ, "the model lacks the NZ format");          \
    npu_model::Rows rows({#Name, site}, src, tmp, tiling, shape, 5);                              \
    rows.Exponentiate();                                                                          \
    rows.Each([&](uint64_t row, uint64_t i) { rows.x[i] = finish(rows.x[i] / rows.sums[row]); }); \
    rows.Write(dst, rows.x);                                                                      \
    rows.WriteBlocks(sums, rows.sums);                                                            \
    rows.WriteBlocks(maxima, rows.maxima);                                                        \
  }                                                                                               \
  template <typename T, __VA_ARGS__, typename U>                                                  \
  void Name(NPU_MODEL_ROW_RESULTS, NPU_MODEL_SOFTMAX_REST) {                                      \
    Name<T>(dst, sums, maxima, src, {}, tiling, shape, site);                                     \
  }                                                                                               \
  template <typename T, __VA_ARGS__>                                                              \
  void Name(NPU_MODEL_DST_SRC, const LocalTensor<uint8_t>& tmp, NPU_MODEL_SOFTMAX_REST) {         \
    Name<T>(dst, LocalTensor<T>(), LocalTensor<T>(), src, tmp, tiling, shape, site);              \
  }                                                                                               \
  template <typename T, __VA_ARGS__>                                                              \
  void Name(NPU_MODEL_DST_SRC, NPU_MODEL_SOFTMAX_REST) {                                          \
    Name<T>(dst, src, LocalTensor<uint8_t>(), tiling, shape, site);                               \
  }
NPU_MODEL_SOFTMAX(SoftMax, double, bool isReuseSource = false, bool isBasicBlock = false)
NPU_MODEL_SOFTMAX(LogSoftMax, std::log10, bool isReuseSource = false)

// The rows whose maximum has the bits `from` become `to`.
template <typename T, typename U>
bool AdjustSoftMaxRes(const LocalTensor<T>& results, const LocalTensor<U>& maxima, uint32_t from,
                      T to, const SoftMaxShapeInfo& shape, NPU_MODEL_SITE) {
  npu_model::Rows rows({"AdjustSoftMaxRes", site}, results, {}, {}, shape, 1);
  npu_model::Doubles found = rows.ReadBlocks(maxima);
  bool any = false;
  rows.Each([&](uint64_t row, uint64_t i) {
    if (npu_model::BitsOf(U(found[row])) == from) rows.x[i] = to, any = true;
  });
  rows.Write(results, rows.x);
  return any;
}

// One block of columns of an online softmax: it does not divide.
template <typename T, bool isUpdate = false, bool isReuseSource = false, bool isBasicBlock = false,
          typename U>
void SoftmaxFlashV2(NPU_MODEL_ROW_RESULTS, const LocalTensor<T>& rescale,
                    const LocalTensor<U>& oldSums, const LocalTensor<U>& oldMaxima,
                    const LocalTensor<uint8_t>& tmp, NPU_MODEL_SOFTMAX_REST) {
  npu_model::Rows rows({"SoftmaxFlashV2", site}, src, tmp, tiling, shape, 4);
  npu_model::Doubles factors = isUpdate ? rows.maxima = rows.ReadBlocks(oldMaxima) : rows.maxima;
  rows.Exponentiate();
  if (isUpdate) {
    npu_model::Doubles before = rows.ReadBlocks(oldSums);
    for (uint64_t row = 0; row < rows.rows; ++row)
      rows.sums[row] += before[row] * (factors[row] = std::exp(factors[row] - rows.maxima[row]));
    rows.WriteBlocks(rescale, factors);
  }
  rows.Write(dst, rows.x);
  rows.WriteBlocks(sums, rows.sums);
  rows.WriteBlocks(maxima, rows.maxima);
}

template <typename T, bool isReuseSource = false>
void SoftmaxGrad(const LocalTensor<T>& dst, const LocalTensor<T>& grad, const LocalTensor<T>& src,
                 const LocalTensor<uint8_t>& tmp, const SoftMaxTiling& tiling, bool isFront = false,
                 const SoftMaxShapeInfo& shape = {}, NPU_MODEL_SITE) {
  npu_model::Rows rows({"SoftmaxGrad", site}, src, tmp, tiling, shape, 4);
  npu_model::Doubles g = rows.Read(grad, rows.x.size());
  rows.Each([&](uint64_t row, uint64_t i) { rows.sums[row] += g[i] * rows.x[i]; });
  if (isFront) return rows.WriteBlocks(dst, rows.sums);
  rows.Each([&](uint64_t row, uint64_t i) { rows.x[i] *= g[i] - rows.sums[row]; });
  rows.Write(dst, rows.x);
}
template <typename T, bool isBasicBlock = false>
void SoftmaxGradFront(const LocalTensor<T>& dst, const LocalTensor<T>& grad,
                      const LocalTensor<T>& src, const LocalTensor<uint8_t>& tmp,
                      NPU_MODEL_SOFTMAX_REST) {
  SoftmaxGrad(dst, grad, src, tmp, tiling, true, shape, site);
}

template <typename T, bool isBasicBlock = false>
void RmsNorm(NPU_MODEL_DST_SRC, const LocalTensor<T>& gamma, const LocalTensor<uint8_t>& tmp,
             T epsilon, const RmsNormTiling& p, NPU_MODEL_SITE) {
  npu_model::Rows rows({"RmsNorm", site}, src, tmp, {},
                       {p.bLength * p.sLength, p.hLength, 0, p.originalHLength}, 4);
  npu_model::Doubles weights = rows.Read(gamma, rows.columns);
  rows.Each([&](uint64_t row, uint64_t i) { rows.sums[row] += rows.x[i] * rows.x[i]; });
  rows.Each([&](uint64_t row, uint64_t i) {
    rows.x[i] *=
        weights[i % rows.pitch] / std::sqrt(rows.sums[row] * p.reciprocalOfHLength + epsilon);
  });
  rows.Write(dst, rows.x);
}
template <typename T, bool isBasicBlock = false>
void RmsNorm(NPU_MODEL_DST_SRC, const LocalTensor<T>& gamma, T epsilon, const RmsNormTiling& p,
             NPU_MODEL_SITE) {
  RmsNorm(dst, src, gamma, {}, epsilon, p, site);
}

}  // namespace AscendC
