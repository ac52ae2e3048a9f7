// The graph engine's basic types.
#pragma once

#include "../user/types.h"

#define NPU_MODEL_NAME_CASE(name, ...) \
  case name: return #name;

namespace ge {

using graphStatus = uint32_t;
using Status = uint32_t;
using char_t = char;
using float32_t = float;
constexpr graphStatus GRAPH_SUCCESS = 0, GRAPH_FAILED = 0xFFFFFFFF, GRAPH_PARAM_INVALID = 50331649;
constexpr Status SUCCESS = 0, FAILED = 0xFFFFFFFF;
constexpr int64_t UNKNOWN_DIM = -1, UNKNOWN_DIM_NUM = -2;
constexpr int kDataTypeSizeBitOffset = 1000;

class Operator;

class AscendString {
 public:
  AscendString(const char* text = "") : text_(text) {}
  const char* GetString() const { return text_.c_str(); }
  size_t GetLength() const { return text_.size(); }
  bool operator==(const AscendString& other) const { return text_ == other.text_; }

 private:
  std::string text_;
};

// In bytes. A type of less than a byte gives 1000 more than its bits.
inline int GetSizeByDataType(DataType type) {
#define NPU_MODEL_SIZE_CASE(name, number, bits) \
  case name: return !bits ? -1 : bits < 8 ? kDataTypeSizeBitOffset + bits : bits / 8;
  switch (type) { NPU_MODEL_TYPES(NPU_MODEL_SIZE_CASE) }
  return -1;
}
inline int64_t GetSizeInBytes(int64_t count, DataType type) {
  int size = GetSizeByDataType(type), bits = size - kDataTypeSizeBitOffset;
  return count < 0 || size < 0 ? -1 : bits > 0 ? (count * bits + 7) / 8 : count * size;
}
inline int32_t GetPrimaryFormat(int32_t format) { return format & 0xFF; }
inline const char* GetFormatName(Format format) {
#define NPU_MODEL_FORMAT_CASE(name, ...) \
  case name: return &#name[sizeof("FORMAT")];
  switch (format) { NPU_MODEL_FORMATS(NPU_MODEL_FORMAT_CASE) }
  return "RESERVED";
}

struct TypeUtils {
  static bool GetDataTypeLength(DataType type, uint32_t& bytes) {
    int size = GetSizeByDataType(type);
    if (size > 0) bytes = size;
    return size > 0;
  }
  static std::string DataTypeToSerialString(DataType type) {
    switch (type) { NPU_MODEL_TYPES(NPU_MODEL_NAME_CASE) }
    return "UNDEFINED";
  }
  static std::string FormatToSerialString(Format format) { return GetFormatName(format); }
  static AscendString DataTypeToAscendString(DataType type) {
    return DataTypeToSerialString(type).c_str();
  }
  static AscendString FormatToAscendString(Format format) {
    return FormatToSerialString(format).c_str();
  }
};

}  // namespace ge
