// Further element-wise calls, quantisation and sums.
#pragma once

#include "library.h"

namespace AscendC {

NPU_MODEL_LIBRARY_CALL(Frac, NPU_MODEL_REUSING, (NPU_MODEL_DST_SRC), src,
                       EachLane(
                           npu_model::OfFloats<T>(call), 2, dst, tmp, count,
                           [](double x) { return x - std::trunc(x); }, src))
NPU_MODEL_LIBRARY_CALL(Erfc, NPU_MODEL_REUSING, (NPU_MODEL_DST_SRC), src,
                       EachLane(
                           npu_model::OfFloats<T>(call), 40, dst, tmp, count,
                           [](double x) { return std::erfc(x); }, src))
NPU_MODEL_LIBRARY_CALL(
    Rint, (typename T), (NPU_MODEL_DST_SRC), src,
    EachLane(OnlyOn950(call), 1, dst, tmp, count, [](double x) { return std::rint(x); }, src))
NPU_MODEL_LIBRARY_CALL(Fma, (typename T),
                       (NPU_MODEL_DST_SRC, const LocalTensor<T>& b, const LocalTensor<T>& c), src,
                       EachLane(
                           OnlyOn950(call), 1, dst, tmp, count,
                           [](double x, double y, double z) { return x * y + z; }, src, b, c))
NPU_MODEL_LIBRARY_CALL(
    IsFinite, (typename T, typename U), (const LocalTensor<U>& dst, const LocalTensor<T>& src), src,
    EachLane(OnlyOn950(call), 3, dst, tmp, count, [](double x) { return std::isfinite(x); }, src))
NPU_MODEL_LIBRARY_CALL(
    IsInf, (typename T, typename U), (const LocalTensor<U>& dst, const LocalTensor<T>& src), src,
    EachLane(OnlyOn950(call), 3, dst, tmp, count, [](double x) { return std::isinf(x); }, src))

template <typename T, uint8_t taylorTerms, bool isReuseSource = false>
void Exp(NPU_MODEL_DST_SRC, const LocalTensor<uint8_t>& tmp, uint32_t count, NPU_MODEL_SITE) {
  EachLane(
      npu_model::OfFloats<T>({"Exp", site}), 1 + 3 * taylorTerms, dst, tmp, count,
      [](double x) { return std::exp(x); }, src);
}
template <typename T, uint8_t taylorTerms, bool isReuseSource = false>
void Exp(NPU_MODEL_DST_SRC, uint32_t count, NPU_MODEL_SITE) {
  Exp<T, taylorTerms>(dst, src, LocalTensor<uint8_t>(), count, site);
}
template <typename T, typename U, bool isReuseSource = false>
void Axpy(const LocalTensor<T>& dst, const LocalTensor<U>& src, U scalar,
          const LocalTensor<uint8_t>& tmp, uint32_t count, NPU_MODEL_SITE) {
  EachLane(
      npu_model::OfFloats<T>({"Axpy", site}), 3, dst, tmp, count,
      [](double x, double a, double y) { return a * x + y; }, src, scalar, dst);
}

#define NPU_MODEL_CLAMP(Name, Bound)                                                 \
  template <typename T, bool isReuseSource = false>                                  \
  void Name(NPU_MODEL_DST_SRC, const LocalTensor<uint8_t>&, T bound, uint32_t count, \
            NPU_MODEL_SITE) {                                                        \
    Bound(dst, src, bound, count, site);                                             \
  }                                                                                  \
  template <typename T, bool isReuseSource = false>                                  \
  void Name(NPU_MODEL_DST_SRC, T bound, uint32_t count, NPU_MODEL_SITE) {            \
    Bound(dst, src, bound, count, site);                                             \
  }
NPU_MODEL_CLAMP(ClampMin, Maxs)
NPU_MODEL_CLAMP(ClampMax, Mins)

// Each bound is a tensor or a scalar.
template <typename T, typename Low, typename High>
void Clamp(NPU_MODEL_DST_SRC, const Low& low, const High& high, uint32_t count, NPU_MODEL_SITE) {
  using namespace npu_model;
  OnlyOn950({"Clamp", site});
  Map({"Max", site}, dst.Erased(), src.Erased(), Erase<T>(low), Counted(count));
  Map({"Min", site}, dst.Erased(), dst.Erased(), Erase<T>(high), Counted(count));
}

#define NPU_MODEL_CONNECTIVE(Name, op)                                                             \
  template <typename T>                                                                            \
  void Bitwise##Name(NPU_MODEL_DST_SRC, const LocalTensor<T>& b, uint32_t count, NPU_MODEL_SITE) { \
    Name(dst, src, b, count, npu_model::OnlyOn950({"Bitwise" #Name, site}).site);                  \
  }                                                                                                \
  template <typename T, typename U>                                                                \
  void Logical##Name(const LocalTensor<T>& dst, const LocalTensor<U>& a, const LocalTensor<U>& b,  \
                     uint32_t count, NPU_MODEL_SITE) {                                             \
    EachLane(                                                                                      \
        npu_model::OnlyOn950({"Logical" #Name, site}), 3, dst, {}, count,                          \
        [](bool x, bool y) { return x op y; }, a, b);                                              \
  }
NPU_MODEL_CONNECTIVE(And, &&)
NPU_MODEL_CONNECTIVE(Or, ||)

// The steps are in half, as the vendor's are.
NPU_MODEL_LIBRARY_CALL(
    AscendQuant, NPU_MODEL_REUSING,
    (const LocalTensor<int8_t>& dst, const LocalTensor<T>& src, float scale, float offset), src,
    EachLane(
        npu_model::OfFloats<T>(call), 4, dst, tmp, count,
        [](half x, half a, half b) { return float(half(half(x * a) + b)); }, src, scale, offset))
template <typename T, bool isReuseSource = false>
void AscendQuant(const LocalTensor<int8_t>& dst, const LocalTensor<T>& src,
                 const LocalTensor<uint8_t>& tmp, float scale, float offset, uint32_t count,
                 NPU_MODEL_SITE) {
  AscendQuant(dst, src, scale, offset, tmp, count, site);
}

struct DequantParams {
  uint32_t m, n, calCount;
};
template <typename T, typename Scale>
void AscendDequant(const LocalTensor<T>& dst, const LocalTensor<int32_t>& src,
                   const LocalTensor<Scale>& scale, const LocalTensor<uint8_t>& tmp,
                   DequantParams p, NPU_MODEL_SITE) {
  static_assert(sizeof(Scale) < 8, "the model lacks scales of 64 bits");
  npu_model::LibraryCall library({"AscendDequant", site}, dst, p.m * p.n, 3, tmp);
  npu_model::Doubles x = library.Read(src, p.m * p.n), scales = library.Read(scale, p.calCount);
  // A single row is cut into pieces of calCount, if they are whole blocks.
  uint32_t count =
      p.m == 1 && p.calCount % (32 / sizeof(T)) == 0 && p.n % p.calCount == 0 ? p.n : p.calCount;
  for (uint32_t row = 0; row < p.m; ++row) {
    npu_model::Doubles y(count);
    for (uint32_t i = 0; i < count; ++i) y[i] = x[row * p.n + i] * scales[i % p.calCount];
    library.Write(dst, y, row * npu_model::PaddedToBlocks(p.n, sizeof(T)));
  }
}
template <typename T, typename Scale>
void AscendDequant(const LocalTensor<T>& dst, const LocalTensor<int32_t>& src,
                   const LocalTensor<Scale>& scale, DequantParams p, NPU_MODEL_SITE) {
  AscendDequant(dst, src, scale, {}, p, site);
}

// The source has k rows, and each group of them has a row of offsets and of scales.
template <typename In, typename T, bool isTranspose>
void AscendAntiQuant(const LocalTensor<T>& dst, const LocalTensor<In>& src,
                     const LocalTensor<T>& offset, const LocalTensor<T>& scale,
                     const LocalTensor<uint8_t>& tmp, uint32_t k, NPU_MODEL_SITE) {
  static_assert(!isTranspose && std::is_same_v<In, int8_t>,
                "the model lacks this form of AscendAntiQuant");
  uint32_t count = src.GetSize(), n = count / k, group = k / (scale.GetSize() / n);
  npu_model::LibraryCall library({"AscendAntiQuant", site}, dst, count, 3, tmp);
  npu_model::Doubles x = library.Read(src, count), offsets = library.Read(offset, scale.GetSize()),
                     scales = library.Read(scale, scale.GetSize());
  for (uint32_t i = 0; i < count; ++i) {
    uint32_t at = i / n / group * n + i % n;
    double sum = x[i] + offsets[at];
    x[i] = scales[at] * (std::is_same_v<T, half> && sum == sum ? double(half(sum)) : sum);
  }
  library.Write(dst, x);
}

// Rows of `n` elements lie `inner` apart.
struct SumParams {
  uint32_t outter = 1, inner, n;
};
using MeanParams = SumParams;
#define NPU_MODEL_ROW_SUM(Name, divisor)                                                           \
  template <typename T, int32_t axis = -1, bool isReuseSource = false, bool isBasicBlock = false>  \
  void Name(NPU_MODEL_DST_SRC, const LocalTensor<uint8_t>& tmp, const SumParams& p,                \
            NPU_MODEL_SITE) {                                                                      \
    npu_model::LibraryCall library(npu_model::OfFloats<T>({#Name, site}), dst, p.outter * p.inner, \
                                   1, tmp);                                                        \
    npu_model::Doubles x = library.Read(src, p.outter * p.inner), sums(p.outter);                  \
    for (uint32_t i = 0; i < p.outter * p.n; ++i)                                                  \
      sums[i / p.n] += x[i / p.n * p.inner + i % p.n] / divisor;                                   \
    library.Write(dst, sums);                                                                      \
  }                                                                                                \
  template <typename T, int32_t axis = -1, bool isReuseSource = false, bool isBasicBlock = false>  \
  void Name(NPU_MODEL_DST_SRC, const SumParams& p, NPU_MODEL_SITE) {                               \
    Name(dst, src, {}, p, site);                                                                   \
  }
NPU_MODEL_ROW_SUM(Sum, 1)
NPU_MODEL_ROW_SUM(Mean, p.n)

enum class CumSumAlgorithm { CUMSUM_ALGORITHM_LINEBYLINE, CUMSUM_ALGORITHM_SKLANSKY };
struct CumSumConfig {
  bool isLastAxis = true, isReuseSource = false, outputLastRow = false;
  CumSumAlgorithm algorithm{};
};
struct CumSumInfo {
  uint32_t outter = 0, inner = 0;
};
inline constexpr CumSumConfig defaultCumSumConfig{true, false, true};

// Each partial sum is rounded to float.
template <typename T, const CumSumConfig& config = defaultCumSumConfig>
void CumSum(const LocalTensor<T>& dst, const LocalTensor<T>& lastRow, const LocalTensor<T>& src,
            const LocalTensor<uint8_t>& tmp, const CumSumInfo& p, NPU_MODEL_SITE) {
  npu_model::LibraryCall library(npu_model::OfFloats<T>({"CumSum", site}), dst, p.outter * p.inner,
                                 config.isLastAxis ? 3 : 1, tmp);
  npu_model::Doubles x = library.Read(src, p.outter * p.inner);
  for (uint32_t i = 0; i < x.size(); ++i) {
    if (config.isLastAxis ? i % p.inner : i >= p.inner)
      x[i] += x[i - (config.isLastAxis ? 1 : p.inner)];
    if (x[i] == x[i]) x[i] = float(x[i]);
  }
  library.Write(dst, x);
  if (config.outputLastRow) library.Write(lastRow, {x.end() - p.inner, x.end()});
}
template <typename T, const CumSumConfig& config = defaultCumSumConfig>
void CumSum(const LocalTensor<T>& dst, const LocalTensor<T>& lastRow, const LocalTensor<T>& src,
            const CumSumInfo& p, NPU_MODEL_SITE) {
  CumSum<T, config>(dst, lastRow, src, {}, p, site);
}

}  // namespace AscendC
