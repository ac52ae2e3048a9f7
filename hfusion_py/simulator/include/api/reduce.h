// Reductions: of a count, of each repeat, of each block, and along an axis.
#pragma once

#include "tensor.h"

namespace AscendC {

namespace Pattern::Reduce {
struct AR {
  static constexpr bool kLastAxis = true;
};
struct RA {
  static constexpr bool kLastAxis = false;
};
}  // namespace Pattern::Reduce

template <typename T, bool isSetMask = true>
void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work,
               int32_t count, NPU_MODEL_SITE) {
  npu_model::ReduceAll({"ReduceSum", site}, ReduceType::SUM, dst.Erased(), src.Erased(),
                       work.Erased(), npu_model::Counted(count), false);
}
template <typename T>
void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work,
               npu_model::LaneMask mask, int32_t repeats, int32_t srcRepStride, NPU_MODEL_SITE) {
  npu_model::ReduceAll({"ReduceSum", site}, ReduceType::SUM, dst.Erased(),
                       src.Erased(1, srcRepStride), work.Erased(), mask.Times<true>(repeats),
                       false);
}

#define NPU_MODEL_REPEAT_PARAMETERS int32_t dstRepStride, int32_t srcBlkStride, int32_t srcRepStride
#define NPU_MODEL_REPEAT_OPERANDS                                      \
  dst.Erased(1, dstRepStride), src.Erased(srcBlkStride, srcRepStride), \
      mask.Times<isSetMask>(repeats)

template <typename T, bool isSetMask = true>
void WholeReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, npu_model::LaneMask mask,
                    int32_t repeats, NPU_MODEL_REPEAT_PARAMETERS, NPU_MODEL_SITE) {
  npu_model::ReduceRepeats({"WholeReduceSum", site}, ReduceType::SUM, NPU_MODEL_REPEAT_OPERANDS,
                           ReduceOrder::ORDER_ONLY_VALUE);
}

#define NPU_MODEL_EXTREMUM(Kind, KIND)                                                           \
  template <typename T>                                                                          \
  void Reduce##Kind(const LocalTensor<T>& dst, const LocalTensor<T>& src,                        \
                    const LocalTensor<T>& work, int32_t count, bool withIndex = false,           \
                    NPU_MODEL_SITE) {                                                            \
    npu_model::ReduceAll({"Reduce" #Kind, site}, ReduceType::KIND, dst.Erased(), src.Erased(),   \
                         work.Erased(), npu_model::Counted(count), withIndex);                   \
  }                                                                                              \
  template <typename T>                                                                          \
  void Reduce##Kind(const LocalTensor<T>& dst, const LocalTensor<T>& src,                        \
                    const LocalTensor<T>& work, npu_model::LaneMask mask, int32_t repeats,       \
                    int32_t srcRepStride, bool withIndex = false, NPU_MODEL_SITE) {              \
    npu_model::ReduceAll({"Reduce" #Kind, site}, ReduceType::KIND, dst.Erased(),                 \
                         src.Erased(1, srcRepStride), work.Erased(), mask.Times<true>(repeats),  \
                         withIndex);                                                             \
  }                                                                                              \
  template <typename T, bool isSetMask = true>                                                   \
  void WholeReduce##Kind(const LocalTensor<T>& dst, const LocalTensor<T>& src,                   \
                         npu_model::LaneMask mask, int32_t repeats, NPU_MODEL_REPEAT_PARAMETERS, \
                         ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, NPU_MODEL_SITE) {   \
    npu_model::ReduceRepeats({"WholeReduce" #Kind, site}, ReduceType::KIND,                      \
                             NPU_MODEL_REPEAT_OPERANDS, order);                                  \
  }
NPU_MODEL_EXTREMUM(Max, MAX)
NPU_MODEL_EXTREMUM(Min, MIN)

#define NPU_MODEL_REDUCTION(Kind, KIND)                                                           \
  template <typename T, bool isSetMask = true>                                                    \
  void BlockReduce##Kind(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeats,   \
                         npu_model::LaneMask mask, NPU_MODEL_REPEAT_PARAMETERS, NPU_MODEL_SITE) { \
    npu_model::ReduceBlocks({"BlockReduce" #Kind, site}, ReduceType::KIND,                        \
                            NPU_MODEL_REPEAT_OPERANDS);                                           \
  }                                                                                               \
  template <typename T, typename Axes, bool isReuseSource = false>                                \
  void Reduce##Kind(const LocalTensor<T>& dst, const LocalTensor<T>& src,                         \
                    const LocalTensor<uint8_t>& tmp, const uint32_t shape[], bool paddedRows,     \
                    NPU_MODEL_SITE) {                                                             \
    npu_model::ReduceAxis({"Reduce" #Kind, site}, ReduceType::KIND, dst.Erased(), src.Erased(),   \
                          tmp.Erased(), shape, Axes::kLastAxis, paddedRows, isReuseSource);       \
  }                                                                                               \
  template <typename T, typename Axes, bool isReuseSource = false>                                \
  void Reduce##Kind(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t shape[], \
                    bool paddedRows, NPU_MODEL_SITE) {                                            \
    npu_model::ReduceAxis({"Reduce" #Kind, site}, ReduceType::KIND, dst.Erased(), src.Erased(),   \
                          {}, shape, Axes::kLastAxis, paddedRows, isReuseSource);                 \
  }
NPU_MODEL_REDUCTION(Sum, SUM)
NPU_MODEL_REDUCTION(Max, MAX)
NPU_MODEL_REDUCTION(Min, MIN)

template <typename T, bool isSetMask = true>
void PairReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeats,
                   npu_model::LaneMask mask, NPU_MODEL_REPEAT_PARAMETERS, NPU_MODEL_SITE) {
  npu_model::ReducePairs({"PairReduceSum", site}, NPU_MODEL_REPEAT_OPERANDS);
}
template <typename T, bool isSetMask = true>
void RepeatReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeats,
                     int32_t count, int32_t, int32_t srcBlkStride, int32_t dstRepStride,
                     int32_t srcRepStride, NPU_MODEL_SITE) {
  WholeReduceSum<T, isSetMask>(dst, src, count, repeats, dstRepStride, srcBlkStride, srcRepStride,
                               site);
}

// The names that WholeReduce* and BlockReduce* have since CANN 9.1.
template <ReduceType kind, typename T, typename U = T, bool isSetMask = true>
void ReduceRepeat(const LocalTensor<T>& dst, const LocalTensor<U>& src, npu_model::LaneMask mask,
                  int32_t repeats, NPU_MODEL_REPEAT_PARAMETERS,
                  ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, NPU_MODEL_SITE) {
  npu_model::ReduceRepeats({"ReduceRepeat", site}, kind, NPU_MODEL_REPEAT_OPERANDS,
                           kind == ReduceType::SUM ? ReduceOrder::ORDER_ONLY_VALUE : order);
}
template <ReduceType kind, typename T, typename U = T, bool isSetMask = true>
void ReduceDataBlock(const LocalTensor<T>& dst, const LocalTensor<U>& src, npu_model::LaneMask mask,
                     int32_t repeats, NPU_MODEL_REPEAT_PARAMETERS, NPU_MODEL_SITE) {
  npu_model::ReduceBlocks({"ReduceDataBlock", site}, kind, NPU_MODEL_REPEAT_OPERANDS);
}

template <ReduceType kind, typename T, typename U = T, bool isSetMask = true>
void ReducePairElem(const LocalTensor<T>& dst, const LocalTensor<U>& src, npu_model::LaneMask mask,
                    int32_t repeats, NPU_MODEL_REPEAT_PARAMETERS, NPU_MODEL_SITE) {
  static_assert(kind == ReduceType::SUM, "pairs can only be summed");
  npu_model::ReducePairs({"ReducePairElem", site}, NPU_MODEL_REPEAT_OPERANDS);
}

}  // namespace AscendC
