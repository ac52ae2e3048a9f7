// What CANN's build puts around an operator's kernel: its type, its tiling data and its tiling key.
#pragma once

#include "types.h"

// CANN has these as macros, which would break a program's `ge::DT_FLOAT`. So builder.py makes them
// macros only for a file that tests one in an #if.
namespace npu_model::type_names {
#define NPU_MODEL_USING(name, ...) using ge::name;
NPU_MODEL_TYPES(NPU_MODEL_USING)
NPU_MODEL_FORMATS(NPU_MODEL_USING)
}  // namespace npu_model::type_names
using namespace npu_model::type_names;

namespace npu_model {

inline bool SetTaskType(Site site, int type, bool overrides) {
  Require({"the kernel's type", site},
          type != KERNEL_TYPE_AIC_ONLY && type != KERNEL_TYPE_MIX_AIC_1_0,
          "it runs only on the cube unit, which the model lacks");
  SetTaskRatio(type == KERNEL_TYPE_MIX_AIC_1_2 ? 2 : 1, overrides);
  return true;
}

}  // namespace npu_model

#define NPU_MODEL_JOIN_TOKENS(a, b) a##b
#define NPU_MODEL_JOIN(a, b) NPU_MODEL_JOIN_TOKENS(a, b)
#define NPU_MODEL_TASK_TYPE(applies, type, overrides)        \
  const bool NPU_MODEL_JOIN(npuModelTaskType, __COUNTER__) = \
      (applies) && ::npu_model::SetTaskType({__FILE__, __LINE__}, type, overrides)
#undef KERNEL_TASK_TYPE_DEFAULT
#undef KERNEL_TASK_TYPE
#define KERNEL_TASK_TYPE_DEFAULT(type) NPU_MODEL_TASK_TYPE(true, type, false)
#define KERNEL_TASK_TYPE(key, type) NPU_MODEL_TASK_TYPE(TILING_KEY_IS(key), type, true)

// builder.py redefines this if TILING_KEY_VAR is given.
#undef TILING_KEY_IS
#define TILING_KEY_IS(key) ::npu_model::IsFirstKey(key)
#define TILING_KEY_LIST(...) ::npu_model::IsAmong(TILING_KEY_VAR, __VA_ARGS__)
namespace npu_model {
template <typename... Keys>
constexpr bool IsAmong(uint64_t key, Keys... keys) {
  return ((key == keys) || ...);
}
}  // namespace npu_model

// A note for tiling.py, which reads it from the preprocessed text.
#define NPU_MODEL_NOTE(...) static_assert(true, "npu_model " #__VA_ARGS__)
#define REGISTER_TILING_FOR_TILINGKEY(condition, Struct) NPU_MODEL_NOTE(struct Struct if condition)
#define REGISTER_NONE_TILING static_assert(true)

#define __tiling_data_ptr__ const
#define GET_TILING_DATA_PTR_WITH_STRUCT(Struct, name, address) \
  const Struct* name = reinterpret_cast<const Struct*>(address);
#define COPY_TILING_WITH_STRUCT(Struct, source, name) \
  const Struct npuModelCopyOf##name = *(const Struct*)(source), *name = &npuModelCopyOf##name;
#define COPY_TILING_WITH_ARRAY(Type, count, source, name) \
  const Type(*name)[count] = (const Type(*)[count])(source);
#define NPU_MODEL_GET_TILING(name, address)                                                       \
  ::npu_model::GetTiling({"GET_TILING_DATA", {__FILE__, __LINE__}}, {(uint8_t*)(address)}, &name, \
                         sizeof(name));
#undef GET_TILING_DATA_WITH_STRUCT
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) \
  Struct name;                                             \
  NPU_MODEL_GET_TILING(name, address)
#define GET_TILING_DATA_MEMBER(Struct, member, name, address) \
  decltype(Struct::member) name;                              \
  NPU_MODEL_GET_TILING(name, (uint8_t*)(address) + offsetof(Struct, member))
