// The log macros of opbase, the library that CANN's operator repositories share.
#pragma once

#include "slog.h"

namespace Ops {
namespace Base {

inline std::string ToString(ge::DataType type) {
  return ge::TypeUtils::DataTypeToSerialString(type);
}
inline std::string ToString(ge::Format format) {
  return ge::TypeUtils::FormatToSerialString(format);
}
inline std::string ToString(const gert::Shape& shape) {
  std::string text = "[";
  for (size_t axis = 0; axis < shape.GetDimNum(); ++axis)
    text += (axis ? ", " : "") + std::to_string(shape[axis]);
  return text + "]";
}
inline std::string ToString(const std::vector<const gert::Shape*>& shapes) {
  std::string text;
  for (const gert::Shape* shape : shapes) text += (text.empty() ? "" : ", ") + ToString(*shape);
  return "[" + text + "]";
}

}  // namespace Base
}  // namespace Ops

namespace npu_model {

// Logs an operand's name, what it is, and what it should be or why it is refused.
struct Invalid {
  Invalid(const char* what, NPU_MODEL_SITE) : what(what), site(site) {}
  template <typename Operator, typename... Parts>
  void operator()(const Operator&, const Parts&... parts) const {
    std::ostringstream line;
    ((line << "invalid " << what) << ... << (": " + Text(parts)));
    LogLine(site, line.str());
  }
  template <typename T>
  static std::string Text(const T& part) {
    if constexpr (std::is_convertible_v<T, std::string>) return part;
    else return std::to_string(part);
  }
  const char* what;
  Site site;
};

}  // namespace npu_model

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define OpLogSub(module, level, op, ...) \
  (CheckLogLevel(0, level) ? DlogRecord(0, level, "" __VA_ARGS__) : void())
#define OP_LOGD(op, ...) OpLogSub(OP, DLOG_DEBUG, op, __VA_ARGS__)
#define OP_LOGI(op, ...) OpLogSub(OP, DLOG_INFO, op, __VA_ARGS__)
#define OP_LOGW(op, ...) OpLogSub(OP, DLOG_WARN, op, __VA_ARGS__)
#define OP_LOGE(op, ...) OpLogSub(OP, DLOG_ERROR, op, __VA_ARGS__)
#define OP_LOGE_WITHOUT_REPORT OP_LOGE

#define OP_CHECK_IF(condition, log, leave) \
  do {                                     \
    if (condition) {                       \
      log;                                 \
      leave;                               \
    }                                      \
  } while (0)
#define OP_CHECK_NULL_WITH_CONTEXT(context, pointer)                          \
  OP_CHECK_IF((pointer) == nullptr, OP_LOGE(context, "%s is null", #pointer), \
              return ge::GRAPH_FAILED)

#define NPU_MODEL_INVALID(what) ::npu_model::Invalid(what).operator()
#define OP_LOGE_WITH_INVALID_INPUT NPU_MODEL_INVALID("input")
#define OP_LOGE_WITH_INVALID_INPUT_SHAPE NPU_MODEL_INVALID("input shape")
#define OP_LOGE_WITH_INVALID_INPUT_SHAPESIZE NPU_MODEL_INVALID("input size")
#define OP_LOGE_WITH_INVALID_INPUT_FORMAT NPU_MODEL_INVALID("input format")
#define OP_LOGE_WITH_INVALID_INPUT_DTYPE NPU_MODEL_INVALID("input dtype")
#define OP_LOGE_WITH_INVALID_ATTR NPU_MODEL_INVALID("attribute")
#define OP_LOGE_WITH_INVALID_ATTR_SIZE NPU_MODEL_INVALID("attribute size")
#define OP_LOGE_FOR_INVALID_SHAPE NPU_MODEL_INVALID("shape")
#define OP_LOGE_FOR_INVALID_SHAPEDIM NPU_MODEL_INVALID("rank")
#define OP_LOGE_FOR_INVALID_SHAPESIZE NPU_MODEL_INVALID("size")
#define OP_LOGE_FOR_INVALID_FORMAT NPU_MODEL_INVALID("format")
#define OP_LOGE_FOR_INVALID_DTYPE NPU_MODEL_INVALID("dtype")
#define OP_LOGE_FOR_INVALID_VALUE NPU_MODEL_INVALID("value")
#define OP_LOGE_FOR_INVALID_LISTSIZE NPU_MODEL_INVALID("length")
#define OP_LOGE_FOR_INVALID_TENSORNUM NPU_MODEL_INVALID("tensor count")
#define OP_LOGE_FOR_INVALID_STRIDE NPU_MODEL_INVALID("stride")
#define OP_LOGE_FOR_INVALID_SHAPE_WITH_REASON NPU_MODEL_INVALID("shape")
#define OP_LOGE_FOR_INVALID_SHAPES_WITH_REASON NPU_MODEL_INVALID("shapes")
#define OP_LOGE_FOR_INVALID_SHAPEDIM_WITH_REASON NPU_MODEL_INVALID("rank")
#define OP_LOGE_FOR_INVALID_SHAPEDIMS_WITH_REASON NPU_MODEL_INVALID("ranks")
#define OP_LOGE_FOR_INVALID_SHAPESIZE_WITH_REASON NPU_MODEL_INVALID("size")
#define OP_LOGE_FOR_INVALID_SHAPESIZES_WITH_REASON NPU_MODEL_INVALID("sizes")
#define OP_LOGE_FOR_INVALID_FORMAT_WITH_REASON NPU_MODEL_INVALID("format")
#define OP_LOGE_FOR_INVALID_FORMATS_WITH_REASON NPU_MODEL_INVALID("formats")
#define OP_LOGE_FOR_INVALID_DTYPE_WITH_REASON NPU_MODEL_INVALID("dtype")
#define OP_LOGE_FOR_INVALID_DTYPES_WITH_REASON NPU_MODEL_INVALID("dtypes")
#define OP_LOGE_FOR_INVALID_VALUE_WITH_REASON NPU_MODEL_INVALID("value")
#define OP_LOGE_FOR_INVALID_VALUES_WITH_REASON NPU_MODEL_INVALID("values")
#define OP_LOGE_FOR_INVALID_LISTSIZE_WITH_REASON NPU_MODEL_INVALID("length")
#define OP_LOGE_FOR_INVALID_TENSORNUMS_WITH_REASON NPU_MODEL_INVALID("tensor counts")
#define OP_LOGE_FOR_INVALID_ARGUMENT_WITH_REASON NPU_MODEL_INVALID("argument")
