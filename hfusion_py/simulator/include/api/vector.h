// The basic element-wise calls. core/functions.h has their types and meanings.
#pragma once

#include "tensor.h"

// Declares <Name>Algo and <Name>Config, whose first algorithm is the default.
#define NPU_MODEL_CONFIG(Name, fallback, precise, floatOnly, ...) \
  enum class Name##Algo{__VA_ARGS__};                             \
  struct Name##Config {                                           \
    using Algo = Name##Algo;                                      \
    Algo algo{};                                                  \
    npu_model::Config Erased() const;                             \
  };                                                              \
  inline constexpr Name##Config fallback{};                       \
  inline npu_model::Config Name##Config::Erased() const {         \
    return {this != &fallback, precise, floatOnly};               \
  }

namespace AscendC {

// Strides are in 32-byte blocks, from start to start.
struct UnaryRepeatParams {
  UnaryRepeatParams() = default;
  UnaryRepeatParams(uint16_t dstBlock, uint16_t srcBlock, uint8_t dstRepeat, uint8_t srcRepeat)
      : dstBlkStride(dstBlock),
        srcBlkStride(srcBlock),
        dstRepStride(dstRepeat),
        srcRepStride(srcRepeat) {}
  uint16_t dstBlkStride = 1, srcBlkStride = 1;
  uint8_t dstRepStride = 8, srcRepStride = 8;
};

struct BinaryRepeatParams {
  BinaryRepeatParams() = default;
  BinaryRepeatParams(uint8_t dstBlock, uint8_t src0Block, uint8_t src1Block, uint8_t dstRepeat,
                     uint8_t src0Repeat, uint8_t src1Repeat)
      : dstBlkStride(dstBlock),
        src0BlkStride(src0Block),
        src1BlkStride(src1Block),
        dstRepStride(dstRepeat),
        src0RepStride(src0Repeat),
        src1RepStride(src1Repeat) {}
  uint8_t dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1;
  uint8_t dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
};

#define NPU_MODEL_KEEPS_SUBNORMALS algo >= Algo::PRECISION_0ULP_FTZ_FALSE
#define NPU_MODEL_IS_EXACT \
  algo > Algo::PRECISION_1ULP_FTZ_TRUE&& algo <= Algo::PRECISION_0ULP_FTZ_FALSE
NPU_MODEL_CONFIG(Div, DEFAULT_DIV_CONFIG, NPU_MODEL_KEEPS_SUBNORMALS, NPU_MODEL_IS_EXACT, INTRINSIC,
                 PRECISION_1ULP_FTZ_TRUE, DIFF_COMPENSATION, PRECISION_0ULP_FTZ_TRUE,
                 PRECISION_0ULP_FTZ_FALSE, PRECISION_1ULP_FTZ_FALSE)
#define NPU_MODEL_ROOT_CONFIG(Name, fallback, floatOnly)                             \
  NPU_MODEL_CONFIG(Name, fallback, NPU_MODEL_KEEPS_SUBNORMALS, floatOnly, INTRINSIC, \
                   PRECISION_1ULP_FTZ_TRUE, FAST_INVERSE, PRECISION_0ULP_FTZ_FALSE,  \
                   PRECISION_1ULP_FTZ_FALSE)
#define NPU_MODEL_FLUSH_CONFIG(Name, fallback)                                               \
  NPU_MODEL_CONFIG(Name, fallback, algo == Algo::PRECISION_1ULP_FTZ_FALSE, false, INTRINSIC, \
                   PRECISION_1ULP_FTZ_TRUE, PRECISION_1ULP_FTZ_FALSE)
NPU_MODEL_ROOT_CONFIG(Sqrt, DEFAULT_SQRT_CONFIG, NPU_MODEL_IS_EXACT)
NPU_MODEL_ROOT_CONFIG(Rsqrt, DEFAULT_RSQRT_CONFIG, false)
NPU_MODEL_FLUSH_CONFIG(Exp, DEFAULT_EXP_CONFIG)
NPU_MODEL_FLUSH_CONFIG(Ln, DEFAULT_LN_CONFIG)
NPU_MODEL_FLUSH_CONFIG(Reciprocal, DEFAULT_RECIPROCAL_CONFIG)

// Each family declares the count form and the repeat form. `config` is the call's Config, and
// `...` holds template parameters.
#define NPU_MODEL_UNARY_FORMS(Name, config, ...)                                                   \
  template <typename T __VA_ARGS__>                                                                \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const int32_t& count,            \
            NPU_MODEL_SITE) {                                                                      \
    npu_model::Map({#Name, site}, dst.Erased(), src.Erased(), {}, npu_model::Counted(count),       \
                   config);                                                                        \
  }                                                                                                \
  template <typename T, bool isSetMask = true __VA_ARGS__>                                         \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, npu_model::LaneMask mask,        \
            uint8_t repeats, const UnaryRepeatParams& p, NPU_MODEL_SITE) {                         \
    npu_model::Map({#Name, site}, dst.Erased(p.dstBlkStride, p.dstRepStride),                      \
                   src.Erased(p.srcBlkStride, p.srcRepStride), {}, mask.Times<isSetMask>(repeats), \
                   config);                                                                        \
  }
#define NPU_MODEL_UNARY(Name) NPU_MODEL_UNARY_FORMS(Name, {}, )
#define NPU_MODEL_CONFIGURED_UNARY(Name, fallback) \
  NPU_MODEL_UNARY_FORMS(Name, config.Erased(), , const Name##Config& config = fallback)
NPU_MODEL_UNARY(Abs)
NPU_MODEL_UNARY(Neg)
NPU_MODEL_UNARY(Not)
NPU_MODEL_UNARY(Relu)
NPU_MODEL_CONFIGURED_UNARY(Exp, DEFAULT_EXP_CONFIG)
NPU_MODEL_CONFIGURED_UNARY(Ln, DEFAULT_LN_CONFIG)
NPU_MODEL_CONFIGURED_UNARY(Sqrt, DEFAULT_SQRT_CONFIG)
NPU_MODEL_CONFIGURED_UNARY(Rsqrt, DEFAULT_RSQRT_CONFIG)
NPU_MODEL_CONFIGURED_UNARY(Reciprocal, DEFAULT_RECIPROCAL_CONFIG)

#define NPU_MODEL_BINARY_FORMS(Name, Src, config, ...)                                             \
  template <typename T __VA_ARGS__>                                                                \
  void Name(const LocalTensor<T>& dst, const LocalTensor<Src>& a, const LocalTensor<Src>& b,       \
            const int32_t& count, NPU_MODEL_SITE) {                                                \
    npu_model::Map({#Name, site}, dst.Erased(), a.Erased(), b.Erased(), npu_model::Counted(count), \
                   config);                                                                        \
  }                                                                                                \
  NPU_MODEL_BINARY_HEAD_##Src(__VA_ARGS__) void Name(                                              \
      const LocalTensor<T>& dst, const LocalTensor<Src>& a, const LocalTensor<Src>& b,             \
      npu_model::LaneMask mask, uint8_t repeats, const BinaryRepeatParams& p, NPU_MODEL_SITE) {    \
    npu_model::Map({#Name, site}, dst.Erased(p.dstBlkStride, p.dstRepStride),                      \
                   a.Erased(p.src0BlkStride, p.src0RepStride),                                     \
                   b.Erased(p.src1BlkStride, p.src1RepStride), mask.Times<isSetMask>(repeats),     \
                   config);                                                                        \
  }
// Sources have the type T of the destination, or their own type U.
#define NPU_MODEL_BINARY_HEAD_T(...) template <typename T, bool isSetMask = true __VA_ARGS__>
#define NPU_MODEL_BINARY_HEAD_U(...) template <typename T, typename U, bool isSetMask = true>
#define NPU_MODEL_BINARY(Name) NPU_MODEL_BINARY_FORMS(Name, T, {}, )
NPU_MODEL_BINARY(Add)
NPU_MODEL_BINARY(Sub)
NPU_MODEL_BINARY(Mul)
NPU_MODEL_BINARY(Max)
NPU_MODEL_BINARY(Min)
NPU_MODEL_BINARY(And)
NPU_MODEL_BINARY(Or)
NPU_MODEL_BINARY(FusedMulAdd)
NPU_MODEL_BINARY(AddRelu)
NPU_MODEL_BINARY(SubRelu)
NPU_MODEL_BINARY(MulAddRelu)
NPU_MODEL_BINARY_FORMS(Div, T, config.Erased(), , const DivConfig& config = DEFAULT_DIV_CONFIG)
NPU_MODEL_BINARY_FORMS(MulAddDst, U, {}, , typename U)

#define NPU_MODEL_SCALAR_FORMS(Name, Src, ...)                                           \
  template <__VA_ARGS__, bool isSetMask = true>                                          \
  void Name(const LocalTensor<T>& dst, const LocalTensor<Src>& src, const Src& scalar,   \
            const int32_t& count, NPU_MODEL_SITE) {                                      \
    npu_model::Map({#Name, site}, dst.Erased(), src.Erased(), npu_model::Erase(scalar),  \
                   npu_model::Counted(count));                                           \
  }                                                                                      \
  template <__VA_ARGS__, bool isSetMask = true>                                          \
  void Name(const LocalTensor<T>& dst, const LocalTensor<Src>& src, const Src& scalar,   \
            npu_model::LaneMask mask, uint8_t repeats, const UnaryRepeatParams& p,       \
            NPU_MODEL_SITE) {                                                            \
    npu_model::Map({#Name, site}, dst.Erased(p.dstBlkStride, p.dstRepStride),            \
                   src.Erased(p.srcBlkStride, p.srcRepStride), npu_model::Erase(scalar), \
                   mask.Times<isSetMask>(repeats));                                      \
  }
#define NPU_MODEL_WITH_SCALAR(Name) NPU_MODEL_SCALAR_FORMS(Name, T, typename T)
NPU_MODEL_WITH_SCALAR(Adds)
NPU_MODEL_WITH_SCALAR(Subs)
NPU_MODEL_WITH_SCALAR(Muls)
NPU_MODEL_WITH_SCALAR(Divs)
NPU_MODEL_WITH_SCALAR(Maxs)
NPU_MODEL_WITH_SCALAR(Mins)
NPU_MODEL_WITH_SCALAR(Ands)
NPU_MODEL_WITH_SCALAR(Ors)
NPU_MODEL_WITH_SCALAR(LeakyRelu)
NPU_MODEL_WITH_SCALAR(ShiftLeft)
NPU_MODEL_WITH_SCALAR(ShiftRight)
NPU_MODEL_SCALAR_FORMS(Axpy, U, typename T, typename U)

// Operands that only the 950 takes: a scalar on the left, and a shift amount for each lane.
#define NPU_MODEL_950_FORM(Name, A, B, ...)                                                \
  template <__VA_ARGS__>                                                                   \
  void Name(const LocalTensor<T>& dst, const A& a, const B& b, const int32_t& count,       \
            NPU_MODEL_SITE) {                                                              \
    npu_model::Require({#Name, site}, __NPU_ARCH__ == 3510, "only the 950 has this form"); \
    npu_model::Map({#Name, site}, dst.Erased(), npu_model::Erase(a), b.Erased(),           \
                   npu_model::Counted(count));                                             \
  }
NPU_MODEL_950_FORM(Subs, T, LocalTensor<T>, typename T)
NPU_MODEL_950_FORM(Divs, T, LocalTensor<T>, typename T)
NPU_MODEL_950_FORM(ShiftLeft, LocalTensor<T>, LocalTensor<U>, typename T, typename U)
NPU_MODEL_950_FORM(ShiftRight, LocalTensor<T>, LocalTensor<U>, typename T, typename U)

template <typename T, bool isSetMask = true>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, const int32_t& count, NPU_MODEL_SITE) {
  npu_model::Map({"Duplicate", site}, dst.Erased(), npu_model::Erase(scalar), {},
                 npu_model::Counted(count));
}
template <typename T, bool isSetMask = true>
void Duplicate(const LocalTensor<T>& dst, const T& scalar, npu_model::LaneMask mask,
               uint8_t repeats, uint16_t blockStride, uint8_t repeatStride, NPU_MODEL_SITE) {
  npu_model::Map({"Duplicate", site}, dst.Erased(blockStride, repeatStride),
                 npu_model::Erase(scalar), {}, mask.Times<isSetMask>(repeats));
}

template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, const RoundMode& mode,
          uint32_t count, NPU_MODEL_SITE) {
  npu_model::Convert({"Cast", site}, dst.Erased(), src.Erased(), mode, npu_model::Counted(count));
}
template <typename T, typename U, bool isSetMask = true>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, const RoundMode& mode,
          npu_model::LaneMask mask, uint8_t repeats, const UnaryRepeatParams& p, NPU_MODEL_SITE) {
  npu_model::Convert({"Cast", site}, dst.Erased(p.dstBlkStride, p.dstRepStride),
                     src.Erased(p.srcBlkStride, p.srcRepStride), mode,
                     mask.Times<isSetMask>(repeats));
}
template <typename T, RoundMode mode>
void Truncate(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count,
              NPU_MODEL_SITE) {
  npu_model::RoundToIntegral({"Truncate", site}, dst.Erased(), src.Erased(), mode, count);
}

#define NPU_MODEL_COMPARE(Name, Right, Params, left, right)                                      \
  template <typename T, typename U>                                                              \
  void Name(const LocalTensor<U>& bits, const LocalTensor<T>& a, const Right& b, CMPMODE mode,   \
            uint32_t count, NPU_MODEL_SITE) {                                                    \
    npu_model::CompareLanes({#Name, site}, bits.Erased(), a.Erased(), npu_model::Erase(b), mode, \
                            npu_model::Counted(count));                                          \
  }                                                                                              \
  template <typename T, typename U, bool isSetMask = true>                                       \
  void Name(const LocalTensor<U>& bits, const LocalTensor<T>& a, const Right& b, CMPMODE mode,   \
            npu_model::LaneMask mask, uint8_t repeats, const Params& p, NPU_MODEL_SITE) {        \
    npu_model::CompareLanes({#Name, site}, bits.Erased(), left, right, mode,                     \
                            mask.Times<isSetMask>(repeats));                                     \
  }
#define NPU_MODEL_SRC0 a.Erased(p.src0BlkStride, p.src0RepStride)
#define NPU_MODEL_SRC1 b.Erased(p.src1BlkStride, p.src1RepStride)
NPU_MODEL_COMPARE(Compare, LocalTensor<T>, BinaryRepeatParams, NPU_MODEL_SRC0, NPU_MODEL_SRC1)
NPU_MODEL_COMPARE(Compares, T, UnaryRepeatParams, a.Erased(p.srcBlkStride, p.srcRepStride),
                  npu_model::Erase(b))
NPU_MODEL_COMPARE(CompareScalar, T, UnaryRepeatParams, a.Erased(p.srcBlkStride, p.srcRepStride),
                  npu_model::Erase(b))

template <typename T, bool isSetMask = true>
void Compare(const LocalTensor<T>& a, const LocalTensor<T>& b, CMPMODE mode,
             npu_model::LaneMask mask, const BinaryRepeatParams& p, NPU_MODEL_SITE) {
  npu_model::CompareLanes({"Compare", site}, {}, NPU_MODEL_SRC0, NPU_MODEL_SRC1, mode,
                          mask.Times<isSetMask>(1));
}

#define NPU_MODEL_SELECT(Otherwise, right)                                                    \
  template <typename T, typename U>                                                           \
  void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& a, \
              const Otherwise& b, SELMODE mode, uint32_t count, NPU_MODEL_SITE) {             \
    npu_model::SelectLanes({"Select", site}, dst.Erased(), bits.Erased(), a.Erased(),         \
                           npu_model::Erase(b), mode, npu_model::Counted(count));             \
  }                                                                                           \
  template <typename T, typename U, bool isSetMask = true>                                    \
  void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& a, \
              const Otherwise& b, SELMODE mode, npu_model::LaneMask mask, uint8_t repeats,    \
              const BinaryRepeatParams& p, NPU_MODEL_SITE) {                                  \
    npu_model::SelectLanes({"Select", site}, dst.Erased(p.dstBlkStride, p.dstRepStride),      \
                           bits.Erased(), NPU_MODEL_SRC0, right, mode,                        \
                           mask.Times<isSetMask>(repeats));                                   \
  }
NPU_MODEL_SELECT(LocalTensor<T>, NPU_MODEL_SRC1)
NPU_MODEL_SELECT(T, npu_model::Erase(b))

template <typename T, SELMODE mode>
void Select(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
            uint8_t repeats, const BinaryRepeatParams& p, NPU_MODEL_SITE) {
  static_assert(mode == SELMODE::VSEL_CMPMASK_SPR,
                "the model lacks a mask's address in SetCmpMask");
  npu_model::SelectLanes({"Select", site}, dst.Erased(p.dstBlkStride, p.dstRepStride), {},
                         NPU_MODEL_SRC0, NPU_MODEL_SRC1, mode,
                         {npu_model::Extent::Register, 0, repeats});
}

}  // namespace AscendC
