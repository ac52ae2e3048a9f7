// Views of the unified buffer and of global memory.
#pragma once

#include "scalars.h"

namespace AscendC {

enum class DataFormat : uint8_t { ND, NZ, NCHW, NC1HWC0, NHWC };

struct ShapeInfo {
  ShapeInfo() = default;
  ShapeInfo(uint8_t rank, const uint32_t* sizes, DataFormat format = DataFormat::ND)
      : ShapeInfo(rank, sizes, rank, sizes, format) {}
  ShapeInfo(uint8_t rank, const uint32_t* sizes, uint8_t originalRank, const uint32_t* original,
            DataFormat format)
      : shapeDim(rank), originalShapeDim(originalRank), dataFormat(format) {
    for (int i = 0; i < rank && i < 8; ++i) shape[i] = sizes[i];
    for (int i = 0; i < originalRank && i < 8; ++i) originalShape[i] = original[i];
  }
  uint8_t shapeDim = 0, originalShapeDim = 0;
  uint32_t shape[8] = {}, originalShape[8] = {};
  DataFormat dataFormat = DataFormat::ND;
};

// What `tensor(index)` gives.
template <typename Tensor, typename T>
struct ElementReference {
  Tensor tensor;
  uint64_t index;
  npu_model::Site site;
  operator T() const { return tensor.GetValue(index, site); }
  void operator=(T value) { tensor.SetValue(index, value, site); }
  void operator=(const ElementReference& other) { *this = T(other); }
};

template <typename T>
class LocalTensor {
 public:
  using PrimType = T;
  LocalTensor() = default;
  explicit LocalTensor(npu_model::Local local) : local_(local) {}
  LocalTensor(TPosition, uint32_t address, uint32_t size, NPU_MODEL_SITE)
      : local_(npu_model::PlaceTensor({"LocalTensor", site}, address,
                                      size * sizeof(T) / npu_model::kPerByte<T>)) {}

  LocalTensor operator[](uint32_t offset) const {
    uint64_t skipped = offset * sizeof(T) / npu_model::kPerByte<T>;
    return LocalTensor(
        npu_model::Slice({"operator[]", {}}, local_, skipped, local_.bytes - skipped));
  }
  template <typename U>
  LocalTensor<U> ReinterpretCast() const {
    return LocalTensor<U>(local_);
  }
  uint32_t GetSize() const { return local_.bytes / sizeof(T) * npu_model::kPerByte<T>; }
  uint64_t GetPhyAddr(uint32_t offset = 0) const { return local_.address + offset * sizeof(T); }
  void SetSize(uint32_t size, NPU_MODEL_SITE) {
    local_ = npu_model::Slice({"SetSize", site}, local_, 0, size * sizeof(T));
  }
  T GetValue(uint32_t index, NPU_MODEL_SITE) const {
    return npu_model::FromBits<T>(npu_model::GetLocal({"GetValue", site}, Erased(), index));
  }
  template <typename U>
  void SetValue(uint32_t index, U value, NPU_MODEL_SITE) const {
    npu_model::SetLocal({"SetValue", site}, Erased(), index,
                        npu_model::BitsOf(static_cast<T>(value)));
  }

#ifdef NPU_MODEL_USER
  ElementReference<LocalTensor, T> operator()(uint32_t index, NPU_MODEL_SITE) const {
    return {*this, index, site};
  }
  // `out = a + b` and the like; see user/operators.h.
  template <typename Expression, typename = typename Expression::IsTensorExpression>
  void operator=(const Expression& expression) {
    expression.WriteTo(*this);
  }
  void SetShapeInfo(const ShapeInfo& shape) { shape_ = shape; }
  ShapeInfo GetShapeInfo() const { return shape_; }
  ShapeInfo shape_;
#endif

  // Not part of Ascend C.
  npu_model::Operand Erased(uint32_t blockStride = 1, uint32_t repeatStride = 8) const {
    using namespace npu_model;
    return {Operand::Tensor, Element<T>::kType, local_, 0, blockStride, repeatStride};
  }

 private:
  npu_model::Local local_;
};

enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
enum class CacheRwMode { READ = 1, WRITE, RW };
enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_OUT = 2 };

template <typename T>
class GlobalTensor {
 public:
  using PrimType = T;
  void SetGlobalBuffer(T* data) { global_ = {reinterpret_cast<uint8_t*>(data)}; }
  void SetGlobalBuffer(T* data, uint64_t size) {
    global_ = {reinterpret_cast<uint8_t*>(data), 0, size * sizeof(T)};
  }
  GlobalTensor operator[](uint64_t offset) const {
    GlobalTensor view = *this;
    view.global_.offset += offset * sizeof(T);
    return view;
  }
  uint64_t GetSize(NPU_MODEL_SITE) const {
    npu_model::Advise({"GetSize", site}, global_.bytes != global_.kUnsized,
                      "it gives 0, because SetGlobalBuffer was given no size");
    return global_.bytes == global_.kUnsized ? 0 : (global_.bytes - global_.offset) / sizeof(T);
  }
  T* GetPhyAddr(uint64_t offset = 0) const {
    return reinterpret_cast<T*>(global_.base + global_.offset) + offset;
  }
  ElementReference<GlobalTensor, T> operator()(uint64_t index, NPU_MODEL_SITE) const {
    return {*this, index, site};
  }
  T GetValue(uint64_t index, NPU_MODEL_SITE) const {
    T value;
    npu_model::GetGlobal({"GetValue", site}, (*this)[index].global_, &value, sizeof(T));
    return value;
  }
  void SetValue(uint64_t index, T value, NPU_MODEL_SITE) {
    npu_model::SetGlobal({"SetValue", site}, (*this)[index].global_, &value, sizeof(T));
  }
  template <CacheRwMode = CacheRwMode::RW>
  void SetL2CacheHint(CacheMode mode, NPU_MODEL_SITE) {
    npu_model::NotOn310P({"SetL2CacheHint", site});
    global_.bypassesL2 = mode == CacheMode::CACHE_MODE_DISABLE;
  }

  // Not part of Ascend C.
  npu_model::Global Erased() const { return global_; }

 private:
  npu_model::Global global_;
};

template <typename T, CacheLine lines, DcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& dst, NPU_MODEL_SITE) {
  npu_model::CleanCache({"DataCacheCleanAndInvalid", site}, dst.Erased(),
                        lines == CacheLine::ENTIRE_DATA_CACHE);
}

}  // namespace AscendC

namespace npu_model {

template <typename T>
Operand Erase(const T& scalar) {
  return {Operand::Scalar, Element<T>::kType, {}, BitsOf(scalar)};
}
template <typename T>
Operand Erase(const AscendC::LocalTensor<T>& tensor) {
  return tensor.Erased();
}

inline Extent Counted(int64_t count) { return {Extent::Count, count}; }
inline Extent Repeated(uint64_t mask, int64_t repeats) {
  return {Extent::LeadingMask, static_cast<int64_t>(mask), repeats};
}
inline Extent Repeated(const uint64_t* mask, int64_t repeats) {
  return {Extent::BitMask, 0, repeats, mask};
}

// Stands where a repeat form takes `uint64_t mask` or `uint64_t mask[]`.
struct LaneMask {
  LaneMask(uint64_t leading) : extent(Repeated(leading, 0)) {}
  template <typename Word>
  LaneMask(Word* words) : extent(Repeated(words, 0)) {}

  template <bool isSetMask>
  Extent Times(int64_t repeats) const {
    return {isSetMask ? extent.form : Extent::Register, extent.count, repeats, extent.bits};
  }

  Extent extent;
};

}  // namespace npu_model
