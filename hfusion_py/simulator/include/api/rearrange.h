// Calls that move lanes about within the unified buffer, or number them.
#pragma once

#include "tensor.h"

namespace AscendC {

struct CopyRepeatParams {
  CopyRepeatParams() = default;
  CopyRepeatParams(uint16_t dstBlock, uint16_t srcBlock, uint16_t dstRepeat, uint16_t srcRepeat)
      : dstStride(dstBlock),
        srcStride(srcBlock),
        dstRepeatSize(dstRepeat),
        srcRepeatSize(srcRepeat) {}
  uint16_t dstStride = 0, srcStride = 0, dstRepeatSize = 8, srcRepeatSize = 8;
};

template <typename T, bool isSetMask = true>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, npu_model::LaneMask mask,
          uint8_t repeats, const CopyRepeatParams& p, NPU_MODEL_SITE) {
  npu_model::Require({"Copy", site}, p.dstRepeatSize < 4096 && p.srcRepeatSize < 4096,
                     "a repeat stride is above 4095");
  npu_model::Map({"Copy", site}, dst.Erased(p.dstStride, p.dstRepeatSize),
                 src.Erased(p.srcStride, p.srcRepeatSize), {}, mask.Times<isSetMask>(repeats));
}
template <typename T, bool isSetMask = true>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count, NPU_MODEL_SITE) {
  npu_model::Require({"Copy", site}, __NPU_ARCH__ == 3510, "only the 950 has this form");
  npu_model::Map({"Copy", site}, dst.Erased(), src.Erased(), {}, npu_model::Counted(count));
}

struct BrcbRepeatParams {
  BrcbRepeatParams() = default;
  BrcbRepeatParams(uint16_t block, uint16_t repeat) : dstBlkStride(block), dstRepStride(repeat) {}
  uint16_t dstBlkStride = 1, dstRepStride = 8;
};

template <typename T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t repeats,
          const BrcbRepeatParams& p, NPU_MODEL_SITE) {
  npu_model::SpreadToBlocks({"Brcb", site}, dst.Erased(p.dstBlkStride, p.dstRepStride),
                            src.Erased(), repeats);
}

struct GatherMaskParams {
  GatherMaskParams() = default;
  GatherMaskParams(uint8_t srcBlock, uint16_t repeats, uint16_t srcRepeat, uint8_t patternRepeat)
      : src0BlockStride(srcBlock),
        repeatTimes(repeats),
        src0RepeatStride(srcRepeat),
        src1RepeatStride(patternRepeat) {}
  uint8_t src0BlockStride = 1;
  uint16_t repeatTimes = 0, src0RepeatStride = 8;
  uint8_t src1RepeatStride = 8;
};

template <typename T>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t pattern, bool counted,
                uint32_t count, const GatherMaskParams& p, uint64_t& kept, NPU_MODEL_SITE) {
  kept = npu_model::Compact({"GatherMask", site}, dst.Erased(),
                            src.Erased(p.src0BlockStride, p.src0RepeatStride),
                            npu_model::Erase(pattern), counted, count, p.repeatTimes);
}
template <typename T, typename U>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& pattern,
                bool counted, uint32_t count, const GatherMaskParams& p, uint64_t& kept,
                NPU_MODEL_SITE) {
  kept = npu_model::Compact({"GatherMask", site}, dst.Erased(),
                            src.Erased(p.src0BlockStride, p.src0RepeatStride),
                            pattern.Erased(1, p.src1RepeatStride), counted, count, p.repeatTimes);
}

#define NPU_MODEL_BY_OFFSETS(Name, dstStrides, srcStrides)                                        \
  template <typename T>                                                                           \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                                 \
            const LocalTensor<uint32_t>& byteOffsets, uint32_t base, uint32_t count,              \
            NPU_MODEL_SITE) {                                                                     \
    npu_model::Name##Lanes({#Name, site}, dst.Erased(), src.Erased(), byteOffsets.Erased(), base, \
                           npu_model::Counted(count));                                            \
  }                                                                                               \
  template <typename T>                                                                           \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                                 \
            const LocalTensor<uint32_t>& byteOffsets, uint32_t base, npu_model::LaneMask mask,    \
            uint8_t repeats, uint16_t stride, NPU_MODEL_SITE) {                                   \
    npu_model::Name##Lanes({#Name, site}, dst.Erased dstStrides, src.Erased srcStrides,           \
                           byteOffsets.Erased(), base, mask.Times<true>(repeats));                \
  }
NPU_MODEL_BY_OFFSETS(Gather, (1, stride), ())
NPU_MODEL_BY_OFFSETS(Scatter, (), (1, stride))
#undef NPU_MODEL_BY_OFFSETS

using GatherRepeatParams = BrcbRepeatParams;

template <typename T>
void Gatherb(const LocalTensor<T>& dst, const LocalTensor<T>& src,
             const LocalTensor<uint32_t>& byteOffsets, uint8_t repeats, const GatherRepeatParams& p,
             NPU_MODEL_SITE) {
  npu_model::GatherBlocks({"Gatherb", site}, dst.Erased(p.dstBlkStride, p.dstRepStride),
                          src.Erased(), byteOffsets.Erased(), repeats);
}

template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, const T& first, uint32_t count, NPU_MODEL_SITE) {
  npu_model::Map({"CreateVecIndex", site}, dst.Erased(), npu_model::Erase(first),
                 npu_model::Erase(T(1)), npu_model::Counted(count));
}
template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, const T& first, npu_model::LaneMask mask,
                    uint8_t repeats, uint16_t blockStride, uint8_t repeatStride, NPU_MODEL_SITE) {
  npu_model::Map({"CreateVecIndex", site}, dst.Erased(blockStride, repeatStride),
                 npu_model::Erase(first), npu_model::Erase(T(1)), mask.Times<true>(repeats));
}

template <typename T>
void Arange(const LocalTensor<T>& dst, T first, T step, int32_t count, NPU_MODEL_SITE) {
  npu_model::Require({"Arange", site}, count > 0 && static_cast<float>(step) >= 0,
                     "the count must be positive, and the step not negative");
  npu_model::Map({"Arange", site}, dst.Erased(), npu_model::Erase(first), npu_model::Erase(step),
                 npu_model::Counted(count));
}
template <typename T>
void ArithProgression(const LocalTensor<T>& dst, T first, T step, int32_t count, NPU_MODEL_SITE) {
  Arange(dst, first, step, count, site);
}

#define NPU_MODEL_BROADCAST(Name)                                                                \
  template <typename T, int32_t rank, int32_t axis, bool isReuseSource = false>                  \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t dstShape[rank], \
            const uint32_t srcShape[rank], LocalTensor<uint8_t>& tmp, NPU_MODEL_SITE) {          \
    npu_model::Expand({#Name, site}, dst.Erased(), src.Erased(), dstShape, srcShape, rank, axis, \
                      tmp.Erased());                                                             \
  }                                                                                              \
  template <typename T, int32_t rank, int32_t axis, bool isReuseSource = false>                  \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t dstShape[rank], \
            const uint32_t srcShape[rank], NPU_MODEL_SITE) {                                     \
    npu_model::Expand({#Name, site}, dst.Erased(), src.Erased(), dstShape, srcShape, rank, axis, \
                      {});                                                                       \
  }
NPU_MODEL_BROADCAST(Broadcast)
NPU_MODEL_BROADCAST(BroadCast)
#undef NPU_MODEL_BROADCAST

struct BroadcastTiling {
  uint32_t rank = 0;
};

template <typename T>
void GetBroadcastTilingInfo(uint32_t rank, const uint32_t*, const uint32_t*, bool paddedRows,
                            BroadcastTiling& tiling, NPU_MODEL_SITE) {
  npu_model::Require({"GetBroadcastTilingInfo", site}, !paddedRows, "srcInnerPad must be false");
  tiling.rank = rank;
}
template <typename T>
void Broadcast(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t* dstShape,
               const uint32_t* srcShape, BroadcastTiling* tiling, NPU_MODEL_SITE) {
  npu_model::Expand({"Broadcast", site}, dst.Erased(), src.Erased(), dstShape, srcShape,
                    static_cast<int>(tiling->rank), -1, {});
}

}  // namespace AscendC
