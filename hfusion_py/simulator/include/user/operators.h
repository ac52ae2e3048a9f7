// `out = a + b` on local tensors: one vector call, over the whole of `out`.
#pragma once

namespace npu_model {

// An operator cannot record its caller's line, but a conversion of its operand can.
template <typename T>
struct RightOperand {
  RightOperand(const AscendC::LocalTensor<T>& tensor, NPU_MODEL_SITE)
      : tensor(tensor), site(site) {}
  using Self = RightOperand;
  AscendC::LocalTensor<T> tensor;
  Site site;
};

template <typename Write>
struct TensorExpression {
  using IsTensorExpression = void;
  Write WriteTo;
};
template <typename Write>
TensorExpression(Write) -> TensorExpression<Write>;

}  // namespace npu_model

namespace AscendC {

#define NPU_MODEL_OPERATOR(symbol, call)                                                       \
  template <typename T>                                                                        \
  auto operator symbol(const LocalTensor<T>& a, typename npu_model::RightOperand<T>::Self b) { \
    return npu_model::TensorExpression{[=](const auto& dst) { call; }};                        \
  }
#define NPU_MODEL_ARITHMETIC(symbol, Name, lanes) \
  NPU_MODEL_OPERATOR(symbol, Name(dst, a, b.tensor, dst.GetSize() * (lanes), b.site))
#define NPU_MODEL_RELATION(symbol, MODE) \
  NPU_MODEL_OPERATOR(symbol, Compare(dst, a, b.tensor, CMPMODE::MODE, a.GetSize(), b.site))
NPU_MODEL_ARITHMETIC(+, Add, 1)
NPU_MODEL_ARITHMETIC(-, Sub, 1)
NPU_MODEL_ARITHMETIC(*, Mul, 1)
NPU_MODEL_ARITHMETIC(/, Div, 1)
// On A2 these count 16-bit lanes.
NPU_MODEL_ARITHMETIC(&, And, __NPU_ARCH__ == 2201 && sizeof(T) == 4 ? 2 : 1)
NPU_MODEL_ARITHMETIC(|, Or, __NPU_ARCH__ == 2201 && sizeof(T) == 4 ? 2 : 1)
NPU_MODEL_RELATION(<, LT)
NPU_MODEL_RELATION(>, GT)
NPU_MODEL_RELATION(<=, LE)
NPU_MODEL_RELATION(>=, GE)
NPU_MODEL_RELATION(==, EQ)
NPU_MODEL_RELATION(!=, NE)

}  // namespace AscendC
