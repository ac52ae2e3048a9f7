// Template tiling keys. The host packs a kernel's template arguments into its tiling key, lowest
// bits first. For a kernel, the declaration becomes a note from which tiling.py unpacks them.
#pragma once

#define ASCENDC_TPL_1_BW 1
#define ASCENDC_TPL_2_BW 2
#define ASCENDC_TPL_4_BW 4
#define ASCENDC_TPL_8_BW 8
#define ASCENDC_TPL_UI_RANGE 0
#define ASCENDC_TPL_UI_LIST 1
#define ASCENDC_TPL_UI_MIX 2
#define ASCENDC_TPL_AIV_ONLY 0
#define ASCENDC_TPL_AIC_ONLY 1
#define ASCENDC_TPL_MIX_AIV_1_0 4
#define ASCENDC_TPL_MIX_AIC_1_0 5
#define ASCENDC_TPL_MIX_AIC_1_1 6
#define ASCENDC_TPL_MIX_AIC_1_2 7
#define ASCENDC_TPL_AICORE 8
#define ASCENDC_TPL_VECTORCORE 9
// These tie an argument to an operand's type, which only spares CANN some builds.
#define ASCENDC_TPL_INPUT(index) 100000000
#define ASCENDC_TPL_OUTPUT(index) 900000000

#define ASCENDC_TPL_UINT_DECL(name, bits, ...) NPU_MODEL_FIELD(listed, #name, bits, __VA_ARGS__)
#define ASCENDC_TPL_BOOL_DECL(name, ...) NPU_MODEL_FIELD(number, #name, 1, __VA_ARGS__)
#define ASCENDC_TPL_DTYPE_DECL(name, ...) NPU_MODEL_FIELD(number, #name, 8, __VA_ARGS__)
#define ASCENDC_TPL_FORMAT_DECL(name, ...) NPU_MODEL_FIELD(number, #name, 8, __VA_ARGS__)
#define ASCENDC_TPL_DATATYPE_DECL(name, ...) NPU_MODEL_FIELD(type, #name, 8, __VA_ARGS__)
#define ASCENDC_TPL_KERNEL_TYPE_DECL(name, ...) NPU_MODEL_FIELD(task, #name, 8, __VA_ARGS__)

#ifndef NPU_MODEL_HOST

#define NPU_MODEL_FIELD(kind, name, ...) <kind name: __VA_ARGS__>
#define NPU_MODEL_EXPANDED_NOTE(...) NPU_MODEL_NOTE(__VA_ARGS__)
#define ASCENDC_TPL_ARGS_DECL(Operator, ...) NPU_MODEL_EXPANDED_NOTE(declares __VA_ARGS__);
#define ASCENDC_TPL_SEL(...) NPU_MODEL_EXPANDED_NOTE(selects __VA_ARGS__);
#define ASCENDC_TPL_ARGS_SEL(...) [__VA_ARGS__]
#define ASCENDC_TPL_UINT_SEL(name, ...) NPU_MODEL_FIELD(listed, #name, 0, __VA_ARGS__)
#define ASCENDC_TPL_BOOL_SEL ASCENDC_TPL_BOOL_DECL
#define ASCENDC_TPL_DTYPE_SEL ASCENDC_TPL_DTYPE_DECL
#define ASCENDC_TPL_FORMAT_SEL ASCENDC_TPL_FORMAT_DECL
#define ASCENDC_TPL_DATATYPE_SEL ASCENDC_TPL_DATATYPE_DECL
#define ASCENDC_TPL_SHARED_KERNEL_TYPE_SEL ASCENDC_TPL_KERNEL_TYPE_DECL
#define ASCENDC_TPL_KERNEL_TYPE_SEL(type) NPU_MODEL_FIELD(task, "", 0, type)
#define ASCENDC_TPL_TILING_STRUCT_SEL(Struct) struct Struct;
#define ASCENDC_TPL_DETERMINISTIC_SEL(...)

#else

#include "../host/journal.h"

constexpr uint64_t INVALID_TILING_KEY = ~uint64_t{0};

namespace npu_model {

struct KeyField {
  enum Kind { listed, number, type, task } kind;
  const char* name;
  int bits;
  std::vector<uint64_t> words;

  // A `listed` field holds the position of its value among those declared. Its words are a mode,
  // and then values, or a count of ranges, their ends, and further values.
  bool Encode(uint64_t& value) const {
    if (kind != listed) return true;
    size_t ranges = words[0] == ASCENDC_TPL_UI_LIST ? 0 : words[1];
    uint64_t position = 0;
    for (size_t i = words[0] == ASCENDC_TPL_UI_LIST ? 1 : 2; i < words.size(); ++i) {
      uint64_t first = words[i], last = i < 2 * ranges + 2 && ranges ? words[++i] : first;
      if (first <= value && value <= last) return value += position - first, true;
      position += last - first + 1;
    }
    return false;
  }
};

template <typename... Values>
uint64_t PackKey(Site site, const std::vector<KeyField>& fields, Values... given) {
  std::vector<uint64_t> values{uint64_t(given)...};
  uint64_t key = 0;
  for (size_t i = 0, shift = 0; i < fields.size() && i < values.size(); shift += fields[i++].bits) {
    if (!fields[i].Encode(values[i]))
      return Log(site, "%s is not declared to take %lu", fields[i].name, values[i]),
             INVALID_TILING_KEY;
    key |= values[i] << shift;
  }
  return key;
}

}  // namespace npu_model

#define NPU_MODEL_FIELD(kind, name, bits, ...)               \
  ::npu_model::KeyField {                                    \
    ::npu_model::KeyField::kind, name, bits, { __VA_ARGS__ } \
  }
#define ASCENDC_TPL_ARGS_DECL(Operator, ...) \
  static const std::vector<::npu_model::KeyField> npuModelKeyFields{__VA_ARGS__};
#define ASCENDC_TPL_SEL(...)
#define GET_TPL_TILING_KEY(...) \
  ::npu_model::PackKey(::npu_model::Site::Here(), npuModelKeyFields, __VA_ARGS__)
#define ASCENDC_TPL_SEL_PARAM(context, ...) (context)->SetTilingKey(GET_TPL_TILING_KEY(__VA_ARGS__))

#endif
