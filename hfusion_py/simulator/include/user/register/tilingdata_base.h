// The host's way to declare tiling data. The result is a plain struct, which a kernel can share.
#pragma once

#include <cerrno>

constexpr int EOK = 0;
inline int memcpy_s(void* dst, size_t room, const void* src, size_t bytes) {
  if (bytes <= room) std::memcpy(dst, src, bytes);
  return bytes <= room ? EOK : ERANGE;
}

#define BEGIN_TILING_DATA_DEF(Name)                             \
  struct Name {                                                 \
    size_t GetDataSize() const { return sizeof(*this); }        \
    void SaveToBuffer(void* buffer, size_t room) const {        \
      std::memcpy(buffer, this, std::min(room, sizeof(*this))); \
    }
#define TILING_DATA_FIELD_DEF(Type, name)       \
  Type name{};                                  \
  void set_##name(Type value) { name = value; } \
  Type get_##name() const { return name; }
#define TILING_DATA_FIELD_DEF_ARR(Type, size, name)                        \
  Type name[size]{};                                                       \
  void set_##name(const Type* values) { std::copy_n(values, size, name); } \
  Type* get_##name() { return name; }
#define TILING_DATA_FIELD_DEF_STRUCT(Type, name) Type name{};
#define END_TILING_DATA_DEF }
#define REGISTER_TILING_DATA_CLASS(Operator, Name)
