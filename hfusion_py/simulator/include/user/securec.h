// The bounds-checked C library that CANN ships.
#pragma once

#include <cerrno>

using errno_t = int;
#define EOK 0

inline errno_t memcpy_s(void* dst, size_t room, const void* src, size_t bytes) {
  if (!dst || !src) return EINVAL;
  if (bytes <= room) std::memmove(dst, src, bytes);
  return bytes <= room ? EOK : ERANGE;
}
inline errno_t memset_s(void* dst, size_t room, int value, size_t bytes) {
  if (!dst) return EINVAL;
  std::memset(dst, value, std::min(room, bytes));
  return bytes <= room ? EOK : ERANGE;
}
inline errno_t strcpy_s(char* dst, size_t room, const char* src) {
  return memcpy_s(dst, room, src, std::strlen(src) + 1);
}
template <typename... Arguments>
int snprintf_s(char* dst, size_t room, size_t most, const char* format, Arguments... arguments) {
  size_t size = std::min(room, most + 1);
  size_t length = std::snprintf(dst, size, format, arguments...);
  return length < size ? int(length) : -1;
}
template <typename... Arguments>
int sprintf_s(char* dst, size_t room, const char* format, Arguments... arguments) {
  return snprintf_s(dst, room, room - 1, format, arguments...);
}
