// DMA between global memory and the unified buffer, and atomics.
#pragma once

#include "tensor.h"

namespace AscendC {

// In 32-byte blocks for DataCopy; in the units of DataCopyExtParams for DataCopyPad.
struct DataCopyParams {
  DataCopyParams() = default;
  DataCopyParams(uint16_t count, uint16_t length, uint16_t srcGap, uint16_t dstGap)
      : blockCount(count), blockLen(length), srcStride(srcGap), dstStride(dstGap) {}
  uint16_t blockCount = 1, blockLen = 0, srcStride = 0, dstStride = 0;
};

// blockLen is in bytes. A gap is in bytes in global memory, in 32-byte blocks in UB.
struct DataCopyExtParams {
#if __NPU_ARCH__ == 3510
  using Gap = int64_t;
#else
  using Gap = uint32_t;
#endif
  DataCopyExtParams() = default;
  DataCopyExtParams(uint16_t count, uint32_t length, Gap srcGap, Gap dstGap, uint32_t reserved)
      : blockCount(count), blockLen(length), srcStride(srcGap), dstStride(dstGap), rsv(reserved) {}
  uint16_t blockCount = 1;
  uint32_t blockLen = 0;
  Gap srcStride = 0, dstStride = 0;
  uint32_t rsv = 0;
};

template <typename T>
struct DataCopyPadExtParams {
  DataCopyPadExtParams() = default;
  DataCopyPadExtParams(bool pads, uint8_t left, uint8_t right, T value)
      : isPad(pads), leftPadding(left), rightPadding(right), paddingValue(value) {}
  bool isPad = false;
  uint8_t leftPadding = 0, rightPadding = 0;
  T paddingValue{};
};
using DataCopyPadParams = DataCopyPadExtParams<uint64_t>;

}  // namespace AscendC

namespace npu_model {

// DataCopy drops what is left over after the last whole block.
inline Transfer WholeBlocks(uint64_t bytes) { return {1, static_cast<int64_t>(bytes / 32 * 32)}; }
inline Transfer WholeBlocks(const AscendC::DataCopyParams& rows) {
  return {rows.blockCount, rows.blockLen * 32, rows.srcStride * 32, rows.dstStride * 32};
}

template <typename Rows, typename T>
Transfer PaddedLoad(const Rows& rows, const AscendC::DataCopyPadExtParams<T>& pad) {
  return {rows.blockCount, rows.blockLen,   rows.srcStride,   int64_t{rows.dstStride} * 32, true,
          pad.isPad,       pad.leftPadding, pad.rightPadding, BitsOf(pad.paddingValue)};
}
template <typename Rows>
Transfer PaddedStore(const Rows& rows) {
  return {rows.blockCount, rows.blockLen, int64_t{rows.srcStride} * 32, rows.dstStride, true};
}

}  // namespace npu_model

namespace AscendC {

#define NPU_MODEL_DATA_COPY(Dst, Src, Path)                                                        \
  template <typename T>                                                                            \
  void DataCopy(const Dst<T>& dst, const Src<T>& src, uint32_t count, NPU_MODEL_SITE) {            \
    npu_model::Path({"DataCopy", site}, dst.Erased(), src.Erased(),                                \
                    npu_model::WholeBlocks(count * sizeof(T)));                                    \
  }                                                                                                \
  template <typename T>                                                                            \
  void DataCopy(const Dst<T>& dst, const Src<T>& src, const DataCopyParams& rows,                  \
                NPU_MODEL_SITE) {                                                                  \
    npu_model::Path({"DataCopy", site}, dst.Erased(), src.Erased(), npu_model::WholeBlocks(rows)); \
  }
NPU_MODEL_DATA_COPY(LocalTensor, GlobalTensor, Load)
NPU_MODEL_DATA_COPY(GlobalTensor, LocalTensor, Store)
NPU_MODEL_DATA_COPY(LocalTensor, LocalTensor, Move)
#undef NPU_MODEL_DATA_COPY

#define NPU_MODEL_DATA_COPY_PAD(Rows, Padding)                                              \
  template <typename T>                                                                     \
  void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Rows& rows, \
                   const Padding& padding, NPU_MODEL_SITE) {                                \
    npu_model::Load({"DataCopyPad", site}, dst.Erased(), src.Erased(),                      \
                    npu_model::PaddedLoad(rows, padding));                                  \
  }                                                                                         \
  template <typename T>                                                                     \
  void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const Rows& rows, \
                   NPU_MODEL_SITE) {                                                        \
    npu_model::Store({"DataCopyPad", site}, dst.Erased(), src.Erased(),                     \
                     npu_model::PaddedStore(rows));                                         \
  }
NPU_MODEL_DATA_COPY_PAD(DataCopyExtParams, DataCopyPadExtParams<T>)
NPU_MODEL_DATA_COPY_PAD(DataCopyParams, DataCopyPadParams)
#undef NPU_MODEL_DATA_COPY_PAD

template <typename T>
void SetAtomicType(NPU_MODEL_SITE) {
  npu_model::SetAtomicElement({"SetAtomicType", site}, npu_model::Element<T>::kType);
}
inline void DisableDmaAtomic(NPU_MODEL_SITE) {
  npu_model::SetAtomicMode({"DisableDmaAtomic", site}, npu_model::Atomic::None);
}
inline void SetAtomicNone(NPU_MODEL_SITE) { DisableDmaAtomic(site); }

#define NPU_MODEL_ATOMIC(Kind)                                                            \
  template <typename T>                                                                   \
  void SetAtomic##Kind(NPU_MODEL_SITE) {                                                  \
    npu_model::SetAtomicElement({"SetAtomic" #Kind, site}, npu_model::Element<T>::kType); \
    npu_model::SetAtomicMode({"SetAtomic" #Kind, site}, npu_model::Atomic::Kind);         \
  }                                                                                       \
  NPU_MODEL_SCALAR_ATOMIC(Atomic##Kind, Kind)
#define NPU_MODEL_SCALAR_ATOMIC(Name, Kind)                                                       \
  template <typename T>                                                                           \
  T Name(T* address, T value, NPU_MODEL_SITE) {                                                   \
    using namespace npu_model;                                                                    \
    return FromBits<T>(                                                                           \
        ScalarAtomic({#Name, site}, Atomic::Kind, Element<T>::kType, address, BitsOf(value), 0)); \
  }
NPU_MODEL_ATOMIC(Add)
NPU_MODEL_ATOMIC(Max)
NPU_MODEL_ATOMIC(Min)
NPU_MODEL_SCALAR_ATOMIC(AtomicExch, Exchange)
#undef NPU_MODEL_ATOMIC
#undef NPU_MODEL_SCALAR_ATOMIC

template <typename T>
T AtomicCas(T* address, T expected, T value, NPU_MODEL_SITE) {
  using namespace npu_model;
  return FromBits<T>(ScalarAtomic({"AtomicCas", site}, Atomic::CompareAndSwap, Element<T>::kType,
                                  address, BitsOf(value), BitsOf(expected)));
}

}  // namespace AscendC
