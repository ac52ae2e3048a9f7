// The high-level math calls. core/functions.h has their types, meanings and temporary space.
#pragma once

#include "vector.h"

namespace AscendC {

NPU_MODEL_CONFIG(Power, defaultPowerConfig, algo == Algo::DOUBLE_FLOAT_TECH, false, INTRINSIC,
                 DOUBLE_FLOAT_TECH)
NPU_MODEL_CONFIG(Sin, defaultSinConfig, algo == Algo::RADIAN_REDUCTION, false,
                 POLYNOMIAL_APPROXIMATION, RADIAN_REDUCTION)
NPU_MODEL_CONFIG(Cos, defaultCosConfig, algo == Algo::RADIAN_REDUCTION, false,
                 POLYNOMIAL_APPROXIMATION, RADIAN_REDUCTION)

#define NPU_MODEL_UNPACK(...) __VA_ARGS__

// One overload. Parenthesised lists hold its parameters and its further template parameters.
#define NPU_MODEL_OVERLOAD(Name, options, parameters, a, b, count, config, tmp)                \
  template <typename T, bool isReuseSource = false NPU_MODEL_UNPACK options>                   \
  void Name(const LocalTensor<T>& dst, NPU_MODEL_UNPACK parameters, NPU_MODEL_SITE) {          \
    npu_model::Map({#Name, site}, dst.Erased(), a, b, npu_model::Counted(count), config, tmp); \
  }

// Without a count, a call takes the whole of `sized`. Without tmp, it takes the unallocated UB.
#define NPU_MODEL_WITHOUT_TMP(Name, options, sources, a, b, sized, config)                   \
  NPU_MODEL_OVERLOAD(Name, options, sources, a, b, sized.GetSize(), config, {})              \
  NPU_MODEL_OVERLOAD(Name, options, (NPU_MODEL_UNPACK sources, uint32_t count), a, b, count, \
                     config, {})
#define NPU_MODEL_ALL_OVERLOADS(Name, options, sources, a, b, sized, config)                      \
  NPU_MODEL_WITHOUT_TMP(Name, options, sources, a, b, sized, config)                              \
  NPU_MODEL_OVERLOAD(Name, options, (NPU_MODEL_UNPACK sources, const LocalTensor<uint8_t>& tmp),  \
                     a, b, sized.GetSize(), config, tmp.Erased())                                 \
  NPU_MODEL_OVERLOAD(Name, options,                                                               \
                     (NPU_MODEL_UNPACK sources, const LocalTensor<uint8_t>& tmp, uint32_t count), \
                     a, b, count, config, tmp.Erased())

#define NPU_MODEL_MATH_WITH(Overloads, Name, options, config) \
  Overloads(Name, options, (const LocalTensor<T>& src), src.Erased(), {}, src, config)
#define NPU_MODEL_MATH(Name) NPU_MODEL_MATH_WITH(NPU_MODEL_ALL_OVERLOADS, Name, (), {})
NPU_MODEL_MATH(Acos)
NPU_MODEL_MATH(Acosh)
NPU_MODEL_MATH(Asin)
NPU_MODEL_MATH(Asinh)
NPU_MODEL_MATH(Atan)
NPU_MODEL_MATH(Atanh)
NPU_MODEL_MATH(Ceil)
NPU_MODEL_MATH(Cosh)
NPU_MODEL_MATH(Erf)
NPU_MODEL_MATH(Floor)
NPU_MODEL_MATH(Lgamma)
NPU_MODEL_MATH(Log2)
NPU_MODEL_MATH(Round)
NPU_MODEL_MATH(Sigmoid)
NPU_MODEL_MATH(Sign)
NPU_MODEL_MATH(Sinh)
NPU_MODEL_MATH(Tan)
NPU_MODEL_MATH(Tanh)
NPU_MODEL_MATH(Trunc)
NPU_MODEL_MATH_WITH(NPU_MODEL_WITHOUT_TMP, Log, (), {})
NPU_MODEL_MATH_WITH(NPU_MODEL_WITHOUT_TMP, Log10, (), {})
NPU_MODEL_MATH_WITH(NPU_MODEL_ALL_OVERLOADS, Gelu, (, bool highPerformance = false), {})
NPU_MODEL_MATH_WITH(NPU_MODEL_ALL_OVERLOADS, Sin, (, const SinConfig& config = defaultSinConfig),
                    config.Erased())
NPU_MODEL_MATH_WITH(NPU_MODEL_ALL_OVERLOADS, Cos, (, const CosConfig& config = defaultCosConfig),
                    config.Erased())

#define NPU_MODEL_BINARY_MATH(Name)                                                     \
  NPU_MODEL_ALL_OVERLOADS(Name, (), (const LocalTensor<T>& a, const LocalTensor<T>& b), \
                          a.Erased(), b.Erased(), a, {})
NPU_MODEL_BINARY_MATH(Fmod)
NPU_MODEL_BINARY_MATH(Xor)

#define NPU_MODEL_POWER(Base, Exponent, sized)                                                  \
  NPU_MODEL_ALL_OVERLOADS(Power, (, const PowerConfig& config = defaultPowerConfig),            \
                          (const Base& base, const Exponent& exponent), npu_model::Erase(base), \
                          npu_model::Erase(exponent), sized, config.Erased())
NPU_MODEL_POWER(LocalTensor<T>, LocalTensor<T>, base)
NPU_MODEL_POWER(LocalTensor<T>, T, base)
NPU_MODEL_POWER(T, LocalTensor<T>, exponent)

struct BitwiseXorConfig {
  bool isReuseSource;
};
struct IsNanConfig {
  bool isReuseSource;
};
inline constexpr BitwiseXorConfig DEFAULT_BITWISE_XOR_CONFIG{};
inline constexpr IsNanConfig DEFAULT_IS_NAN_CONFIG{};

template <const BitwiseXorConfig& = DEFAULT_BITWISE_XOR_CONFIG, typename T>
void BitwiseXor(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
                uint32_t count, NPU_MODEL_SITE) {
  npu_model::Map({"BitwiseXor", site}, dst.Erased(), a.Erased(), b.Erased(),
                 npu_model::Counted(count));
}

template <const IsNanConfig& = DEFAULT_IS_NAN_CONFIG, typename T, typename U>
void IsNan(const LocalTensor<T>& dst, const LocalTensor<U>& src, uint32_t count, NPU_MODEL_SITE) {
  npu_model::FindNans({"IsNan", site}, dst.Erased(), src.Erased(), count);
}

template <const IsNanConfig& config = DEFAULT_IS_NAN_CONFIG, typename T, typename U>
void IsNan(const LocalTensor<T>& dst, const LocalTensor<U>& src, const LocalTensor<uint8_t>&,
           uint32_t count, NPU_MODEL_SITE) {
  IsNan<config>(dst, src, count, site);
}

// Each of `a` and `b` is a tensor or a scalar.
template <typename T, typename A, typename B, typename Condition>
void Where(const LocalTensor<T>& dst, const A& a, const B& b,
           const LocalTensor<Condition>& condition, uint32_t count, NPU_MODEL_SITE) {
  npu_model::SelectByBytes({"Where", site}, dst.Erased(), condition.Erased(),
                           npu_model::Erase<T>(a), npu_model::Erase<T>(b), count);
}

}  // namespace AscendC
