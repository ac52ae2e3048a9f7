// The few declarations of CANN's host API that a printed operator uses. Only syntax is checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace ge {
using graphStatus = uint32_t;
constexpr graphStatus GRAPH_SUCCESS = 0, GRAPH_FAILED = 1;
enum DataType { DT_BOOL, DT_INT8, DT_INT16, DT_INT32, DT_INT64, DT_FLOAT16, DT_BF16, DT_FLOAT,
    DT_UINT8, DT_UINT16, DT_UINT32, DT_UINT64, DT_UNDEFINED };
enum Format { FORMAT_ND };
}  // namespace ge

namespace gert {
struct Shape {
    Shape();
    Shape(const std::initializer_list<int64_t>&);
    size_t GetDimNum() const;
    int64_t GetDim(size_t) const;
    void SetDimNum(size_t);
    Shape& AppendDim(int64_t);
};
struct StorageShape {
    const Shape& GetOriginShape() const;
};
struct CompileTimeTensorDesc {
    ge::DataType GetDataType() const;
};
template <typename T>
struct TypedContinuousVector {
    const T* GetData() const;
    size_t GetSize() const;
};
struct RuntimeAttrs {
    size_t GetAttrNum() const;
    const float* GetFloat(size_t) const;
    const int64_t* GetInt(size_t) const;
    const bool* GetBool(size_t) const;
};
struct Context {
    const RuntimeAttrs* GetAttrs() const;
    const CompileTimeTensorDesc* GetInputDesc(size_t) const;
    size_t GetComputeNodeInputNum() const;
};
struct TilingContext : Context {
    const StorageShape* GetInputShape(size_t) const;
    void* GetPlatformInfo() const;
    template <typename T>
    T* GetTilingData();
    ge::graphStatus SetBlockDim(uint32_t);
    ge::graphStatus SetScheduleMode(uint32_t);
    size_t* GetWorkspaceSizes(size_t);
};
struct InferShapeContext : Context {
    const Shape* GetInputShape(size_t) const;
    Shape* GetOutputShape(size_t);
};
struct InferDataTypeContext {
    ge::graphStatus SetOutputDataType(size_t, ge::DataType);
    ge::DataType GetInputDataType(size_t) const;
};
}  // namespace gert

namespace ops {
enum Option { REQUIRED };
struct OpParamDef {
    OpParamDef& ParamType(Option);
    OpParamDef& AutoContiguous();
    OpParamDef& IgnoreContiguous();
    OpParamDef& DataType(std::initializer_list<ge::DataType>);
    OpParamDef& Format(std::initializer_list<ge::Format>);
    OpParamDef& UnknownShapeFormat(std::initializer_list<ge::Format>);
};
struct OpAttrDef {
    OpAttrDef& AttrType(Option);
    OpAttrDef& Float();
    OpAttrDef& Int();
    OpAttrDef& Bool();
};
struct OpAICoreDef {
    OpAICoreDef& SetTiling(ge::graphStatus (*)(gert::TilingContext*));
    void AddConfig(const char*);
};
struct OpDef {
    explicit OpDef(const char*);
    OpParamDef& Input(const char*);
    OpParamDef& Output(const char*);
    OpAttrDef& Attr(const char*);
    OpDef& SetInferShape(ge::graphStatus (*)(gert::InferShapeContext*));
    OpDef& SetInferDataType(ge::graphStatus (*)(gert::InferDataTypeContext*));
    OpAICoreDef& AICore();
};
}  // namespace ops

#define OP_ADD(Op) static Op registered##Op(#Op)
