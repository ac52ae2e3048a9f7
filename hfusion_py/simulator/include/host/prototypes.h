// REG_OP declares an operator for graphs. The model reads the OpDef instead, so this is skipped.
#pragma once

namespace npu_model {
struct Prototype {
  constexpr Prototype Skip() const { return {}; }
};
}  // namespace npu_model

#define REG_OP(Name) static constexpr auto npuModelPrototype##Name = ::npu_model::Prototype()
#define INPUT(...) Skip()
#define OPTIONAL_INPUT(...) Skip()
#define DYNAMIC_INPUT(...) Skip()
#define OUTPUT(...) Skip()
#define DYNAMIC_OUTPUT(...) Skip()
#define ATTR(...) Skip()
#define REQUIRED_ATTR(...) Skip()
#define DATATYPE(...) Skip()
#define OP_END_FACTORY_REG(Name) Skip();
