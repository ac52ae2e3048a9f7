// What the host asks before a launch: the temporary space of library calls.
// The least space is the vendor's figure for the calls of core/functions.h. For the others, which
// the model does not check, both sizes are one float for each element of a row, or of the tensor.
#pragma once

#include "../register/tilingdata_base.h"
#include "../types.h"
#include "platform.h"
#include "structs.h"

namespace AscendC {

class TensorShape {
 public:
  TensorShape() = default;
  TensorShape(const std::vector<int64_t>& sizes) : sizes_(sizes) {}
  TensorShape(std::initializer_list<int64_t> sizes) : sizes_(sizes) {}
  size_t GetDimNum() const { return sizes_.size(); }
  int64_t GetDim(size_t axis) const { return sizes_.at(axis); }
  std::vector<int64_t> GetDims() const { return sizes_; }
  int64_t GetShapeSize() const {
    int64_t count = 1;
    for (int64_t size : sizes_) count *= size;
    return count;
  }

 private:
  std::vector<int64_t> sizes_;
};

using TensorDataType = ge::DataType;
enum class ReducePattern { AR, RA, R };
enum class SortType { RADIX_SORT, MERGE_SORT };
struct SortConfig {
  SortType type = SortType::RADIX_SORT;
  bool isDescend = false, hasSrcIndex = false, hasDstIndex = false;
};

}  // namespace AscendC

namespace ge {
using Shape = AscendC::TensorShape;
}

namespace npu_model {

using AscendC::TensorShape;
using Platform = platform_ascendc::PlatformAscendC;

// With the most space, a call makes one pass. With the least, it makes one for each repeat.
inline void TabledSpace(const char* name, Type type, uint64_t count, bool hasScalar, uint32_t& most,
                        uint32_t& least) {
  least = LeastTemporary(name, type, count, hasScalar);
  most =
      kIs950 && least > 2560 ? least : least * ((count * (type == Type::F16 ? 2 : 4) + 255) / 256);
}
inline uint32_t TensorSpace(const TensorShape& shape) {
  return (4 * shape.GetShapeSize() + 31) / 32 * 32;
}
inline uint32_t RowSpace(const TensorShape& shape) { return TensorSpace({shape.GetDims().back()}); }

}  // namespace npu_model

namespace AscendC {

#define NPU_MODEL_SPACE(Name, body)                                                             \
  inline void Get##Name##MaxMinTmpSize(const TensorShape& shape, uint32_t size, bool,           \
                                       uint32_t& most, uint32_t& least) {                       \
    body;                                                                                       \
  }                                                                                             \
  inline void Get##Name##MaxMinTmpSize(const TensorShape& shape, uint32_t size, uint32_t& most, \
                                       uint32_t& least, bool = false) {                         \
    body;                                                                                       \
  }                                                                                             \
  inline void Get##Name##MaxMinTmpSize(const npu_model::Platform&, const TensorShape& shape,    \
                                       uint32_t size, bool, uint32_t& most, uint32_t& least) {  \
    body;                                                                                       \
  }                                                                                             \
  inline void Get##Name##MaxMinTmpSize(const npu_model::Platform&, const TensorShape& shape,    \
                                       uint32_t size, uint32_t& most, uint32_t& least) {        \
    body;                                                                                       \
  }                                                                                             \
  template <typename... Rest>                                                                   \
  uint32_t Get##Name##MinTmpSize(const TensorShape& shape, uint32_t size, Rest...) {            \
    uint32_t most, least;                                                                       \
    body;                                                                                       \
    return least;                                                                               \
  }                                                                                             \
  template <typename... Rest>                                                                   \
  uint32_t Get##Name##MaxTmpSize(const TensorShape& shape, uint32_t size, Rest...) {            \
    uint32_t most, least;                                                                       \
    body;                                                                                       \
    return most;                                                                                \
  }
#define NPU_MODEL_TABLED_SPACE(Name)                                                               \
  NPU_MODEL_SPACE(                                                                                 \
      Name, npu_model::TabledSpace(#Name, size == 2 ? npu_model::Type::F16 : npu_model::Type::F32, \
                                   shape.GetShapeSize(), false, most, least))
#define NPU_MODEL_ROW_SPACE(Name) \
  NPU_MODEL_SPACE(Name, (least = npu_model::RowSpace(shape), most = npu_model::TensorSpace(shape)))
NPU_MODEL_TABLED_SPACE(Acos)
NPU_MODEL_TABLED_SPACE(Acosh)
NPU_MODEL_TABLED_SPACE(Asin)
NPU_MODEL_TABLED_SPACE(Asinh)
NPU_MODEL_TABLED_SPACE(Atan)
NPU_MODEL_TABLED_SPACE(Atanh)
NPU_MODEL_TABLED_SPACE(Ceil)
NPU_MODEL_TABLED_SPACE(Cos)
NPU_MODEL_TABLED_SPACE(Cosh)
NPU_MODEL_TABLED_SPACE(Erf)
NPU_MODEL_TABLED_SPACE(Floor)
NPU_MODEL_TABLED_SPACE(Fmod)
NPU_MODEL_TABLED_SPACE(Gelu)
NPU_MODEL_TABLED_SPACE(Lgamma)
NPU_MODEL_TABLED_SPACE(Log)
NPU_MODEL_TABLED_SPACE(Log2)
NPU_MODEL_TABLED_SPACE(Log10)
NPU_MODEL_TABLED_SPACE(Round)
NPU_MODEL_TABLED_SPACE(Sigmoid)
NPU_MODEL_TABLED_SPACE(Sign)
NPU_MODEL_TABLED_SPACE(Sin)
NPU_MODEL_TABLED_SPACE(Sinh)
NPU_MODEL_TABLED_SPACE(Tan)
NPU_MODEL_TABLED_SPACE(Tanh)
NPU_MODEL_TABLED_SPACE(Trunc)
NPU_MODEL_TABLED_SPACE(Xor)
NPU_MODEL_ROW_SPACE(AscendDequant)
NPU_MODEL_ROW_SPACE(AscendQuant)
NPU_MODEL_ROW_SPACE(Axpy)
NPU_MODEL_ROW_SPACE(Clamp)
NPU_MODEL_ROW_SPACE(DropOut)
NPU_MODEL_ROW_SPACE(Erfc)
NPU_MODEL_ROW_SPACE(Exp)
NPU_MODEL_ROW_SPACE(Fma)
NPU_MODEL_ROW_SPACE(Frac)
NPU_MODEL_ROW_SPACE(GeGLU)
NPU_MODEL_ROW_SPACE(LogSoftMax)
NPU_MODEL_ROW_SPACE(Pad)
NPU_MODEL_ROW_SPACE(Rint)
NPU_MODEL_ROW_SPACE(RmsNorm)
NPU_MODEL_ROW_SPACE(SoftMax)
NPU_MODEL_ROW_SPACE(SoftMaxFlashV2)
NPU_MODEL_ROW_SPACE(SoftMaxGrad)
NPU_MODEL_ROW_SPACE(SwiGLU)
NPU_MODEL_ROW_SPACE(UnPad)

inline void GetSiluTmpSize(const TensorShape&, uint32_t, bool, uint32_t& most, uint32_t& least) {
  most = least = 0;
}
inline void GetSwishTmpSize(const TensorShape&, uint32_t, bool, uint32_t& most, uint32_t& least) {
  most = least = 0;
}
inline void GetPowerMaxMinTmpSize(const TensorShape& a, const TensorShape& b, bool isInteger,
                                  uint32_t size, bool, uint32_t& most, uint32_t& least) {
  using npu_model::Type;
  auto [small, large] = std::minmax({a.GetShapeSize(), b.GetShapeSize()});
  npu_model::TabledSpace("Power",
                         isInteger   ? Type::I32
                         : size == 2 ? Type::F16
                                     : Type::F32,
                         large, small == 1, most, least);
}
inline void GetSumMaxMinTmpSize(uint32_t n, uint32_t, bool, uint32_t& most, uint32_t& least) {
  most = least = npu_model::RowSpace({n});
}
inline void GetCumSumMaxMinTmpSize(const TensorShape& shape, uint32_t size, bool, bool,
                                   uint32_t& most, uint32_t& least) {
  GetExpMaxMinTmpSize(shape, size, most, least);
}
inline void GetSelectMaxMinTmpSize(const TensorShape&, const TensorShape&, uint32_t size,
                                   const TensorShape& mask, uint32_t, bool, uint32_t& most,
                                   uint32_t& least) {
  GetExpMaxMinTmpSize(mask, size, most, least);
}
inline void GetAscendAntiQuantMaxMinTmpSize(const TensorShape& shape, const TensorShape&, bool,
                                            TensorDataType, TensorDataType, uint32_t& most,
                                            uint32_t& least) {
  GetExpMaxMinTmpSize(shape, 2, most, least);
}
inline bool GetTopKMaxMinTmpSize(const npu_model::Platform&, int32_t inner, int32_t, bool, bool,
                                 TopKMode, bool, uint32_t, uint32_t& most, uint32_t& least) {
  return most = least = 16 * inner;
}
inline void GetSortMaxMinTmpSize(const TensorShape& shape, TensorDataType, TensorDataType, bool,
                                 const SortConfig&, uint32_t& most, uint32_t& least) {
  most = least = 2 * npu_model::TensorSpace(shape);
}
inline uint32_t GetSortTmpSize(const npu_model::Platform&, uint32_t count, uint32_t size) {
  return count * (npu_model::kIs310P ? 8 * size : 8);
}
inline uint32_t GetConcatTmpSize(const npu_model::Platform&, uint32_t count, uint32_t size) {
  return npu_model::kIs310P * count * 8 * size;
}

// With the least space, it spreads one block's worth of rows at a time.
inline void GetBroadCastMaxMinTmpSize(const npu_model::Platform&, const TensorShape& src,
                                      const TensorShape& dst, uint32_t size, bool, uint32_t& most,
                                      uint32_t& least) {
  using npu_model::Type;
  bool spreadsRows = src.GetDims().back() != dst.GetDims().back();
  least = npu_model::BroadcastTemporary(size == 1   ? Type::I8
                                        : size == 2 ? Type::F16
                                                    : Type::F32,
                                        src.GetShapeSize(), dst.GetShapeSize(), spreadsRows,
                                        dst.GetDims().back());
  most = size == 1 ? least : least * ((src.GetShapeSize() * size + 31) / 32);
}

#define NPU_MODEL_AXIS_SPACE(Name, KIND)                                                          \
  inline void GetReduce##Name##MaxMinTmpSize(const TensorShape& shape, TensorDataType type,       \
                                             ReducePattern pattern, bool, bool reusesSource,      \
                                             uint32_t& most, uint32_t& least) {                   \
    if (pattern == ReducePattern::R) return; /* As the vendor's does. */                          \
    most = least = reusesSource                                                                   \
                       ? 0                                                                        \
                       : npu_model::AxisTemporary(ReduceType::KIND, pattern == ReducePattern::AR, \
                                                  shape.GetDim(0), shape.GetDim(1),               \
                                                  type == TensorDataType::DT_FLOAT16 ? 2 : 4);    \
  }
NPU_MODEL_AXIS_SPACE(Sum, SUM)
NPU_MODEL_AXIS_SPACE(Max, MAX)
NPU_MODEL_AXIS_SPACE(Min, MIN)

// Of a tiling, the model reads only the shape.
inline void SoftMaxTilingFunc(const TensorShape& shape, uint32_t, uint32_t, SoftMaxTiling& tiling) {
  tiling.srcK = shape.GetDims().back();
  tiling.srcSize = shape.GetShapeSize();
  tiling.srcM = tiling.srcK ? tiling.srcSize / tiling.srcK : 0;
}
inline void LogSoftMaxTilingFunc(const TensorShape& shape, uint32_t size, uint32_t space,
                                 SoftMaxTiling& tiling) {
  SoftMaxTilingFunc(shape, size, space, tiling);
}
inline void SoftMaxGradTilingFunc(const TensorShape& shape, uint32_t size, uint32_t space,
                                  SoftMaxTiling& tiling, bool = false) {
  SoftMaxTilingFunc(shape, size, space, tiling);
}
inline void SoftMaxFlashV2TilingFunc(const TensorShape& shape, uint32_t size, uint32_t,
                                     uint32_t space, SoftMaxTiling& tiling, bool, bool = false) {
  SoftMaxTilingFunc(shape, size, space, tiling);
}
inline void PadTilingFunc(const TensorShape& shape, const TensorShape& valid, uint32_t, uint32_t,
                          PadTiling& tiling) {
  tiling = {uint32_t(shape.GetDim(0)), uint32_t(shape.GetDim(1)), uint32_t(valid.GetDim(1))};
}
inline void UnPadTilingFunc(const TensorShape& shape, uint32_t space, uint32_t size,
                            UnPadTiling& tiling) {
  PadTilingFunc(shape, shape, space, size, tiling);
}
inline bool TopKTilingFunc(const npu_model::Platform&, int32_t, int32_t, int32_t, uint32_t, bool,
                           TopKMode, bool, TopkTiling&) {
  return true;
}

}  // namespace AscendC
