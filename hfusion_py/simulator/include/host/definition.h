// How an operator declares itself: an OpDef, and the functions that IMPL_OP adds to it.
// These only record. driver.h defines what they leave undefined, and reads the records.
#pragma once

#include "contexts.h"

// A setting that does not change what a kernel computes.
#define NPU_MODEL_IGNORED(Class, Name) \
  template <typename... Arguments>     \
  Class& Name(const Arguments&...) {   \
    return *this;                      \
  }

namespace npu_model {

struct Functions {
  ge::graphStatus (*inferShape)(gert::InferShapeContext*);
  ge::graphStatus (*inferType)(gert::InferDataTypeContext*);
  ge::graphStatus (*tiling)(gert::TilingContext*);
  ge::graphStatus (*parse)(gert::TilingParseContext*);
  void* (*makeCompileInfo)();
  uint64_t readInputs, computedShapes;  // A bit for each input, and for each output.
};
Functions& FunctionsOf(const char* name);

struct TilingField {
  const char *owner, *type, *name;
  size_t count;
  bool nests;
};
bool NoteField(TilingField);
bool NoteStruct(const char* user, const char* name);

inline uint64_t BitsAt(std::initializer_list<int32_t> indices) {
  uint64_t bits = 0;
  for (int32_t index : indices) bits |= uint64_t{1} << index;
  return bits;
}

}  // namespace npu_model

namespace gert {

enum TilingPlacement { TILING_ON_HOST, TILING_ON_AICPU };

class OpImplRegisterV2 {
 public:
  using Self = OpImplRegisterV2;
  using InferShapeKernelFunc = decltype(npu_model::Functions::inferShape);
  using InferDataTypeKernelFunc = decltype(npu_model::Functions::inferType);
  using TilingKernelFunc = decltype(npu_model::Functions::tiling);
  using TilingParseFunc = decltype(npu_model::Functions::parse);

  explicit OpImplRegisterV2(const char* name) : own_(npu_model::FunctionsOf(name)) {}
  Self& InferShape(InferShapeKernelFunc function) { return own_.inferShape = function, *this; }
  Self& InferDataType(InferDataTypeKernelFunc function) { return own_.inferType = function, *this; }
  Self& Tiling(TilingKernelFunc function, size_t = 0) { return own_.tiling = function, *this; }
  template <typename Info>
  Self& TilingParse(TilingParseFunc function) {
    own_.makeCompileInfo = []() -> void* { return new Info(); };
    return own_.parse = function, *this;
  }
  Self& InputsDataDependency(std::initializer_list<int32_t> inputs) {
    return own_.readInputs |= npu_model::BitsAt(inputs), *this;
  }
  Self& TilingInputsDataDependency(std::initializer_list<int32_t> inputs,
                                   std::initializer_list<TilingPlacement> = {}) {
    return InputsDataDependency(inputs);
  }
  Self& OutputShapeDependOnCompute(std::initializer_list<int32_t> outputs) {
    return own_.computedShapes |= npu_model::BitsAt(outputs), *this;
  }
  NPU_MODEL_IGNORED(Self, InferOutDataTypeSameWithFirstInput)
  NPU_MODEL_IGNORED(Self, InferShapeRange)
  NPU_MODEL_IGNORED(Self, GenSimplifiedKey)

 private:
  npu_model::Functions& own_;
};

}  // namespace gert

namespace ops {

enum Option { IGNORE, OPTIONAL, REQUIRED, DYNAMIC, VIRTUAL };
enum class DependScope { ALL, TILING };
enum class FollowType { ALL, DTYPE, FORMAT, SHAPE };
enum class FormatCheckOption { DEFAULT, STRICT };
enum class ScalarType {
  UINT64,
  INT64,
  UINT32,
  INT32,
  UINT16,
  INT16,
  UINT8,
  INT8,
  FLOAT32,
  FLOAT16
};
struct ScalarVar {
  ScalarType type;
  double value;
};

struct OpParamDef {
  using Self = OpParamDef;
  Self& ParamType(Option option) { return presence = option, *this; }
  // DataType gives one type for each combination that the operator takes. DataTypeList gives types
  // that go with every combination.
  Self& DataType(std::vector<ge::DataType> given) { return types = given, anyType = false, *this; }
  Self& DataTypeList(std::vector<ge::DataType> given) {
    return types = given, anyType = true, *this;
  }
  Self& Format(std::vector<ge::Format> given) { return formats = given, anyFormat = false, *this; }
  Self& FormatList(std::vector<ge::Format> given) {
    return formats = given, anyFormat = true, *this;
  }
  Self& Follow(const char* other, FollowType what = FollowType::ALL) {
    if (what == FollowType::ALL || what == FollowType::DTYPE) typeFrom = other;
    if (what == FollowType::ALL || what == FollowType::SHAPE) shapeFrom = other;
    return *this;
  }
  Self& ValueDepend(Option, DependScope = DependScope::ALL) { return isRead = true, *this; }
  Self& Scalar() { return isRead = true, *this; }
  Self& ScalarList() { return isRead = true, *this; }
  Self& IgnoreContiguous() { return keepsStrides = true, *this; }
  Self& OutputShapeDependOnCompute() { return computesShape = true, *this; }
  Self& InitValue(uint64_t value) { return initial = {double(value)}, *this; }
  Self& InitValue(ScalarVar value) { return initial = {value.value}, *this; }
  Self& InitValue(const std::vector<ScalarVar>& values) {
    for (ScalarVar value : values) initial.push_back(value.value);
    return *this;
  }
  Self& UnknownShapeFormat(std::vector<ge::Format>) { return *this; }
  Self& DataTypeForBinQuery(std::vector<ge::DataType>) { return *this; }
  Self& FormatForBinQuery(std::vector<ge::Format>) { return *this; }
  NPU_MODEL_IGNORED(Self, AutoContiguous)
  NPU_MODEL_IGNORED(Self, To)
  NPU_MODEL_IGNORED(Self, Version)
  NPU_MODEL_IGNORED(Self, Comment)

  std::string name, typeFrom, shapeFrom;
  Option presence = REQUIRED;
  std::vector<ge::DataType> types;
  std::vector<ge::Format> formats;
  std::vector<double> initial;
  bool anyType = false, anyFormat = false;
  bool isRead = false, keepsStrides = false, computesShape = false;
};

struct OpAttrDef {
  using Self = OpAttrDef;
  Self& AttrType(Option option) { return presence = option, *this; }
#define NPU_MODEL_ATTRIBUTE_KIND(Kind, ...)    \
  Self& Kind() { return kind = #Kind, *this; } \
  Self& Kind(__VA_ARGS__ value);
  NPU_MODEL_ATTRIBUTE_KIND(Bool, bool)
  NPU_MODEL_ATTRIBUTE_KIND(Int, int64_t)
  NPU_MODEL_ATTRIBUTE_KIND(Float, float)
  NPU_MODEL_ATTRIBUTE_KIND(String, const char*)
  NPU_MODEL_ATTRIBUTE_KIND(ListBool, std::vector<bool>)
  NPU_MODEL_ATTRIBUTE_KIND(ListInt, std::vector<int64_t>)
  NPU_MODEL_ATTRIBUTE_KIND(ListFloat, std::vector<float>)
  NPU_MODEL_ATTRIBUTE_KIND(ListListInt, std::vector<std::vector<int64_t>>)
  NPU_MODEL_IGNORED(Self, Version)
  NPU_MODEL_IGNORED(Self, Comment)

  std::string name, kind = "Int", fallback = "null";  // The fallback is JSON.
  Option presence = IGNORE;
};

// A list, so that references to its members stay valid.
struct OpParams {
  OpParamDef& Input(const char* name);
  OpParamDef& Output(const char* name);
  std::list<OpParamDef> inputs, outputs;
};

// What differs on one chip.
struct OpAICoreConfig : OpParams {
  using Self = OpAICoreConfig;
  OpAICoreConfig(const char* = nullptr) {}
  Self& ExtendCfgInfo(const char* key, const char* value);
  NPU_MODEL_IGNORED(Self, DynamicCompileStaticFlag)
  NPU_MODEL_IGNORED(Self, DynamicFormatFlag)
  NPU_MODEL_IGNORED(Self, DynamicRankSupportFlag)
  NPU_MODEL_IGNORED(Self, DynamicShapeSupportFlag)
  NPU_MODEL_IGNORED(Self, NeedCheckSupportFlag)
  NPU_MODEL_IGNORED(Self, PrecisionReduceFlag)
  std::string file, entry;
};

struct OpAICoreDef {
  using Self = OpAICoreDef;
  Self& SetTiling(gert::OpImplRegisterV2::TilingKernelFunc function) {
    return functions->tiling = function, *this;
  }
  Self& AddConfig(const char* chip);
  Self& AddConfig(const char* chip, const OpAICoreConfig& config);
  Self& LaunchWithZeroEleOutputTensors(bool on) { return launchesEmpty = on, *this; }
  NPU_MODEL_IGNORED(Self, SetCheckSupport)
  NPU_MODEL_IGNORED(Self, SetOpSelectFormat)
  NPU_MODEL_IGNORED(Self, SetOpSupportInfo)
  NPU_MODEL_IGNORED(Self, SetOpSpecInfo)
  NPU_MODEL_IGNORED(Self, SetParamGeneralize)
  npu_model::Functions* functions;
  std::map<std::string, OpAICoreConfig>* configs;
  bool launchesEmpty = false;
};

class OpDef : public OpParams {
 public:
  using Self = OpDef;
  explicit OpDef(const char* name);
  OpAttrDef& Attr(const char* name);
  OpAICoreDef& AICore() { return npuModelCore; }
  Self& SetInferShape(gert::OpImplRegisterV2::InferShapeKernelFunc function) {
    return npuModelCore.functions->inferShape = function, *this;
  }
  Self& SetInferDataType(gert::OpImplRegisterV2::InferDataTypeKernelFunc function) {
    return npuModelCore.functions->inferType = function, *this;
  }
  NPU_MODEL_IGNORED(Self, SetInferShapeRange)
  NPU_MODEL_IGNORED(Self, FormatMatchMode)
  NPU_MODEL_IGNORED(Self, EnableFallBack)
  OpAICoreDef npuModelCore;
  std::list<OpAttrDef> npuModelAttributes;
};

}  // namespace ops

namespace npu_model {
// The OpDef is made only in main, when every file's constants have been initialised.
bool NoteOperator(const char* name, ops::OpDef* (*make)(const char*));
}  // namespace npu_model

#define OP_ADD(Name, ...)                                            \
  static const bool npuModelAdded##Name = ::npu_model::NoteOperator( \
      #Name, [](const char* name) -> ::ops::OpDef* { return new Name(name); })
#define NPU_MODEL_IMPL_NUMBERED(Name, number) \
  static const ::gert::OpImplRegisterV2 npuModelImpl##Name##number = ::gert::OpImplRegisterV2(#Name)
#define NPU_MODEL_IMPL(Name, number) NPU_MODEL_IMPL_NUMBERED(Name, number)
#define IMPL_OP(Name) NPU_MODEL_IMPL(Name, __COUNTER__)
#define IMPL_OP_INFERSHAPE IMPL_OP
#define IMPL_OP_OPTILING IMPL_OP
