// The host's older way to declare tiling data. The result is a plain struct with CANN's layout.
// In an operator's host each field also registers itself, so that the kernel's struct can be
// printed.
#pragma once

#include "../securec.h"
#include "../tiling/structs.h"

#ifdef NPU_MODEL_HOST
#define NPU_MODEL_NOTE_FIELD(Type, name, count, nests) \
  static inline const bool npuModelNoted##name =       \
      ::npu_model::NoteField({kNpuModelName, #Type, #name, count, nests});
#define REGISTER_TILING_DATA_CLASS(Operator, Name) \
  static const bool npuModelRegistered##Operator##Name = ::npu_model::NoteStruct(#Operator, #Name);
#else
#define NPU_MODEL_NOTE_FIELD(...)
#define REGISTER_TILING_DATA_CLASS(Operator, Name)
#endif

#define BEGIN_TILING_DATA_DEF(Name)                             \
  struct alignas(8) Name {                                      \
    static constexpr const char* kNpuModelName = #Name;         \
    size_t GetDataSize() const { return sizeof(*this); }        \
    void SaveToBuffer(void* buffer, size_t room) const {        \
      std::memcpy(buffer, this, std::min(room, sizeof(*this))); \
    }
#define TILING_DATA_FIELD_DEF(Type, name)             \
  Type name{};                                        \
  NPU_MODEL_NOTE_FIELD(Type, name, 0, false)          \
  void set_##name(Type value) { this->name = value; } \
  Type get_##name() const { return name; }
#define TILING_DATA_FIELD_DEF_ARR(Type, size, name)                                         \
  Type name[size]{};                                                                        \
  NPU_MODEL_NOTE_FIELD(Type, name, size, false)                                             \
  void set_##name(const Type* from) { std::memmove(this->name, from, sizeof(this->name)); } \
  Type* get_##name() { return name; }
#define TILING_DATA_FIELD_DEF_STRUCT(Type, name) \
  alignas(8) Type name{};                        \
  alignas(8) char npuModelAfter##name[0];        \
  NPU_MODEL_NOTE_FIELD(Type, name, 0, true)
#define END_TILING_DATA_DEF \
  }                         \
  ;
