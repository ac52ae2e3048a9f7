// Library calls that pick, pad and interleave elements.
#pragma once

#include "library.h"
#include "tiling/structs.h"

namespace AscendC {

struct SelectWithBytesMaskShapeInfo {
  uint32_t firstAxis = 0, srcLastAxis = 0, maskLastAxis = 0;
};
using DropOutShapeInfo = SelectWithBytesMaskShapeInfo;

// A mask of 0 picks `a`. One of `a` and `b` is a scalar.
template <typename T, typename A, typename B, typename U>
void Select(const LocalTensor<T>& dst, const A& a, const B& b, const LocalTensor<U>& mask,
            const LocalTensor<uint8_t>& tmp, const SelectWithBytesMaskShapeInfo& p,
            NPU_MODEL_SITE) {
  uint32_t count = p.firstAxis * p.srcLastAxis;
  npu_model::LibraryCall library(npu_model::OfFloats<T>({"Select", site}), dst, count, 3, tmp);
  npu_model::Doubles x = library.Read(a, count), y = library.Read(b, count),
                     picks = library.Read(mask, p.firstAxis * p.maskLastAxis);
  for (uint32_t i = 0; i < count; ++i)
    if (double pick = picks[i / p.srcLastAxis * p.maskLastAxis + i % p.srcLastAxis])
      x[i] = pick == pick ? y[i] : pick;
  library.Write(dst, x);
}

// The mask has a byte for each element or, if its rows are shorter than the source's, a bit.
template <typename T>
void DropOut(NPU_MODEL_DST_SRC, const LocalTensor<uint8_t>& mask, const LocalTensor<uint8_t>& tmp,
             float keepProb, const DropOutShapeInfo& p, NPU_MODEL_SITE) {
  uint32_t count = p.firstAxis * p.srcLastAxis, perByte = p.maskLastAxis < p.srcLastAxis ? 8 : 1;
  uint32_t pitch = perByte == 8 || p.srcLastAxis % (32 / sizeof(T)) == 0
                       ? p.maskLastAxis
                       : npu_model::PaddedToBlocks(p.maskLastAxis, 1);
  npu_model::LibraryCall library({"DropOut", site}, dst, count, 3, tmp);
  npu_model::Doubles x = library.Read(src, count), bytes = library.Read(mask, p.firstAxis * pitch);
  for (uint32_t i = 0; i < count; ++i) {
    uint32_t column = i % p.srcLastAxis;
    double byte = bytes[i / p.srcLastAxis * pitch + column / perByte];
    x[i] = byte != byte ? byte : int(byte) >> column % perByte & 1 ? x[i] / keepProb : 0;
  }
  library.Write(dst, x);
}
template <typename T>
void DropOut(NPU_MODEL_DST_SRC, const LocalTensor<uint8_t>& mask, float keepProb,
             const DropOutShapeInfo& p, NPU_MODEL_SITE) {
  DropOut(dst, src, mask, {}, keepProb, p, site);
}

struct PadParams {
  uint16_t leftPad = 0, rightPad = 0;
  int32_t padValue = 0;
};
struct UnPadParams {
  uint16_t leftPad = 0, rightPad = 0;
};

template <typename T>
void Pad(NPU_MODEL_DST_SRC, const PadParams& p, const tiling::PadTiling& shape, NPU_MODEL_SITE) {
  npu_model::LibraryCall library({"Pad", site}, dst, shape.srcHeight * shape.srcWidth, 3);
  npu_model::Doubles x = library.Read(src, shape.srcHeight * shape.srcWidth);
  for (uint32_t row = 0; row < shape.srcHeight; ++row) {
    npu_model::Doubles padded(p.leftPad + shape.srcOriWidth + p.rightPad, p.padValue);
    std::copy_n(&x[row * shape.srcWidth], shape.srcOriWidth, &padded[p.leftPad]);
    library.Write(dst, padded, row * npu_model::PaddedToBlocks(shape.srcWidth, sizeof(T)));
  }
}
template <typename T>
void UnPad(NPU_MODEL_DST_SRC, const UnPadParams& p, const tiling::UnPadTiling& shape,
           NPU_MODEL_SITE) {
  uint64_t width = shape.srcWidth - p.leftPad - p.rightPad;
  npu_model::Permute(
      {"UnPad", site}, dst.Erased(), src.Erased(), shape.srcHeight * width,
      [&](uint64_t i) { return i / width * shape.srcWidth + p.leftPad + i % width; });
}

struct TopKInfo {
  int32_t outter = 1, inner, n;
};

// In the normal mode, each row of results is padded to whole blocks.
template <typename T, bool isInitIndex = false, bool isHasFinish = false,
          bool isReuseSource = false, TopKMode mode = TopKMode::TOPK_NORMAL>
void TopK(const LocalTensor<T>& values, const LocalTensor<int32_t>& indices,
          const LocalTensor<T>& src, const LocalTensor<int32_t>& labels,
          const LocalTensor<bool>& finished, const LocalTensor<uint8_t>& tmp, int32_t k,
          const tiling::TopkTiling&, const TopKInfo& p, bool isLargest = true, NPU_MODEL_SITE) {
  using namespace npu_model;
  constexpr bool pads = mode == TopKMode::TOPK_NORMAL;
  Require({"TopK", site}, k >= 1 && k <= p.n && p.n <= p.inner && p.inner % 32 == 0,
          "it needs 1 <= k <= n <= inner, and inner a multiple of 32");
  LibraryCall library(OfFloats<T>({"TopK", site}), values, p.outter * p.inner, 64, tmp);
  Doubles x = library.Read(src, p.outter * p.inner);
  Doubles given = library.Read(labels, !isInitIndex ? 0 : pads ? p.inner : x.size());
  Doubles done = library.Read(finished, isHasFinish && pads ? p.outter : 0);
  for (int32_t row = 0; row < p.outter; ++row) {
    const double* scores = &x[row * p.inner];
    Doubles order, best;
    for (int32_t i = 0; i < p.n; ++i) order.push_back(i);
    Require({"TopK", site}, std::all_of(scores, scores + p.n, [](double v) { return v == v; }),
            "a score is NaN or uninitialised");
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
      return isLargest ? scores[a] > scores[b] : scores[a] < scores[b];
    });
    order.resize(k);
    for (double& at : order) {
      best.push_back(scores[int(at)]);
      if (isInitIndex) at = given[!pads * row * p.inner + int(at)];
      if (!done.empty() && done[row]) at = p.n;
    }
    library.Write(values, best, row * (pads ? PaddedToBlocks(k, sizeof(T)) : k));
    library.Write(indices, order, row * (pads ? PaddedToBlocks(k, 4) : k));
  }
}
template <typename T, bool isInitIndex = false, bool isHasFinish = false,
          bool isReuseSource = false, TopKMode mode = TopKMode::TOPK_NORMAL>
void TopK(const LocalTensor<T>& values, const LocalTensor<int32_t>& indices,
          const LocalTensor<T>& src, const LocalTensor<int32_t>& labels,
          const LocalTensor<bool>& finished, int32_t k, const tiling::TopkTiling& tiling,
          const TopKInfo& p, bool isLargest = true, NPU_MODEL_SITE) {
  TopK<T, isInitIndex, isHasFinish, isReuseSource, mode>(values, indices, src, labels, finished, {},
                                                         k, tiling, p, isLargest, site);
}

// The two sources are taken as one sequence, and so are the two results.
#define NPU_MODEL_SHUFFLE(Name, from)                                                           \
  template <typename T>                                                                         \
  void Name(const LocalTensor<T>& dst0, const LocalTensor<T>& dst1, const LocalTensor<T>& src0, \
            const LocalTensor<T>& src1, uint64_t count, NPU_MODEL_SITE) {                       \
    static_assert(sizeof(T) < 8, "the model lacks this call for 64-bit types");                 \
    npu_model::LibraryCall library(npu_model::OnlyOn950({#Name, site}), dst0, count, 2);        \
    npu_model::Doubles x[] = {library.Read(src0, count), library.Read(src1, count)}, y[2];      \
    for (uint64_t i = 0; i < 2 * count; ++i)                                                    \
      y[i / count].push_back(x[(from) / count][(from) % count]);                                \
    library.Write(dst0, y[0]);                                                                  \
    library.Write(dst1, y[1]);                                                                  \
  }
NPU_MODEL_SHUFFLE(Interleave, i % 2 * count + i / 2)
NPU_MODEL_SHUFFLE(DeInterleave, i % count * 2 + i / count)

}  // namespace AscendC
