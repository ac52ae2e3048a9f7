// What an operator's shape, type and tiling functions are given.
#pragma once

#include "../user/tiling/platform.h"
#include "graph.h"

namespace gert {

class Shape {
 public:
  static constexpr size_t kMaxDimNum = 25;
  static constexpr int64_t kInvalidDimValue = std::numeric_limits<int64_t>::min();

  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) {
    for (int64_t size : sizes) AppendDim(size);
  }
  size_t GetDimNum() const { return rank_; }
  bool IsScalar() const { return rank_ == 0; }
  // As in CANN, an axis beyond the rank is no error.
  int64_t GetDim(size_t axis) const { return axis < kMaxDimNum ? sizes_[axis] : kInvalidDimValue; }
  const int64_t& operator[](size_t axis) const { return sizes_[axis]; }
  int64_t& operator[](size_t axis) { return sizes_[axis]; }
  int64_t GetShapeSize() const {
    int64_t count = 1;
    for (size_t axis = 0; axis < rank_; ++axis)
      if (__builtin_mul_overflow(count, sizes_[axis], &count)) return kInvalidDimValue;
    return count;
  }
  bool operator==(const Shape& other) const {
    return rank_ == other.rank_ && std::equal(sizes_, sizes_ + rank_, other.sizes_);
  }
  bool operator!=(const Shape& other) const { return !(*this == other); }

  void SetDimNum(size_t rank) { rank_ = rank; }
  void SetScalar() { rank_ = 0; }
  // As in CANN, this raises the rank only to `axis`, which leaves that axis out.
  void SetDim(size_t axis, int64_t size) {
    if (axis < kMaxDimNum) sizes_[axis] = size, rank_ = std::max(rank_, axis);
  }
  Shape& AppendDim(int64_t size) {
    if (rank_ < kMaxDimNum) sizes_[rank_++] = size;
    return *this;
  }

 private:
  size_t rank_ = 0;
  int64_t sizes_[kMaxDimNum] = {};
};

// The model's formats store a tensor in its own shape.
struct StorageShape {
  const Shape& GetOriginShape() const { return shape; }
  const Shape& GetStorageShape() const { return shape; }
  const Shape& GetShape() const { return shape; }
  Shape& MutableOriginShape() { return shape; }
  Shape& MutableStorageShape() { return shape; }
  bool operator==(const StorageShape& other) const { return shape == other.shape; }
  bool operator!=(const StorageShape& other) const { return shape != other.shape; }
  Shape shape;
};

struct StorageFormat {
  ge::Format GetOriginFormat() const { return format; }
  ge::Format GetStorageFormat() const { return format; }
  ge::Format format;
};

struct CompileTimeTensorDesc {
  ge::DataType GetDataType() const { return type; }
  const StorageFormat& GetFormat() const { return format; }
  ge::Format GetOriginFormat() const { return format.format; }
  ge::Format GetStorageFormat() const { return format.format; }
  ge::DataType type;
  StorageFormat format;
};

struct Tensor : CompileTimeTensorDesc {
  const StorageShape& GetShape() const { return shape; }
  const Shape& GetOriginShape() const { return shape.shape; }
  const Shape& GetStorageShape() const { return shape.shape; }
  int64_t GetShapeSize() const { return shape.shape.GetShapeSize(); }
  size_t GetSize() const { return ge::GetSizeInBytes(GetShapeSize(), type); }
  // Null, unless the operator declares that it depends on the values.
  const void* GetAddr(NPU_MODEL_SITE) const;
  template <typename T>
  const T* GetData(NPU_MODEL_SITE) const {
    return static_cast<const T*>(GetAddr(site));
  }
  StorageShape shape;
  const void* data;
  bool isGiven;
};

struct ContinuousVector {
  size_t GetSize() const { return size; }
  size_t GetCapacity() const { return size; }
  const void* GetData() const { return data; }
  size_t size;
  const void* data;
};
template <typename T>
struct TypedContinuousVector : ContinuousVector {
  const T* GetData() const { return static_cast<const T*>(data); }
};
struct ContinuousVectorVector : TypedContinuousVector<ContinuousVector> {
  const ContinuousVector* Get(size_t index) const { return GetData() + index; }
};

struct RuntimeAttrs {
  size_t GetAttrNum() const { return values.size(); }
  template <typename T>
  const T* GetAttrPointer(size_t index) const {
    return static_cast<const T*>(index < values.size() ? values[index] : nullptr);
  }
#define NPU_MODEL_ATTRIBUTE(Name, T) \
  const T* Get##Name(size_t index) const { return GetAttrPointer<T>(index); }
  NPU_MODEL_ATTRIBUTE(Int, int64_t)
  NPU_MODEL_ATTRIBUTE(Float, float)
  NPU_MODEL_ATTRIBUTE(Bool, bool)
  NPU_MODEL_ATTRIBUTE(Str, char)
  NPU_MODEL_ATTRIBUTE(ListInt, TypedContinuousVector<int64_t>)
  NPU_MODEL_ATTRIBUTE(ListFloat, TypedContinuousVector<float>)
  NPU_MODEL_ATTRIBUTE(ListListInt, ContinuousVectorVector)
  std::vector<const void*> values;
};

// The tensors that a call gives for one input or output of the OpDef.
struct AnchorInstanceInfo {
  size_t GetInstanceStart() const { return start; }
  size_t GetInstanceNum() const { return count; }
  size_t start, count;
};

// The tensors are numbered in a row. An absent input keeps its number, as in a call through aclnn.
struct Operands {
  Tensor* At(size_t index) {
    return index < tensors.size() && tensors[index].isGiven ? &tensors[index] : nullptr;
  }
  const AnchorInstanceInfo* Port(size_t port) const {
    return port < ports.size() ? &ports[port] : nullptr;
  }
  Tensor* At(size_t port, size_t member) {
    return Port(port) && member < ports[port].count ? At(ports[port].start + member) : nullptr;
  }
  std::vector<Tensor> tensors;
  std::vector<AnchorInstanceInfo> ports;
};

struct ComputeNodeInfo {
  size_t GetInputsNum() const { return inputs.tensors.size(); }
  size_t GetOutputsNum() const { return outputs.tensors.size(); }
  size_t GetIrInputsNum() const { return inputs.ports.size(); }
  size_t GetIrOutputsNum() const { return outputs.ports.size(); }
  const AnchorInstanceInfo* GetInputInstanceInfo(size_t port) const { return inputs.Port(port); }
  const AnchorInstanceInfo* GetOutputInstanceInfo(size_t port) const { return outputs.Port(port); }
  const char* GetNodeType() const { return name; }
  const char* GetNodeName() const { return name; }
  const char* name;
  Operands inputs, outputs;
  RuntimeAttrs attributes;
  std::set<size_t> inferredShapes;
};

// The four ways to name an input. `view` is what they give of its `tensor`.
#define NPU_MODEL_INPUT_GETTERS(What, Result, view)                                           \
  static Result What##Of(const Tensor* tensor) { return view; }                               \
  Result GetInput##What(size_t index) const { return What##Of(node->inputs.At(index)); }      \
  Result GetRequiredInput##What(size_t port) const { return GetDynamicInput##What(port, 0); } \
  Result GetOptionalInput##What(size_t port) const { return GetDynamicInput##What(port, 0); } \
  Result GetDynamicInput##What(size_t port, size_t member) const {                            \
    return What##Of(node->inputs.At(port, member));                                           \
  }

struct ExtendedKernelContext {
  NPU_MODEL_INPUT_GETTERS(Desc, const CompileTimeTensorDesc*, tensor)
  NPU_MODEL_INPUT_GETTERS(Tensor, const Tensor*, tensor)
  const CompileTimeTensorDesc* GetOutputDesc(size_t index) const { return node->outputs.At(index); }
  const AnchorInstanceInfo* GetIrInputInstanceInfo(size_t port) const {
    return node->inputs.Port(port);
  }
  const AnchorInstanceInfo* GetIrOutputInstanceInfo(size_t port) const {
    return node->outputs.Port(port);
  }
  size_t GetComputeNodeInputNum() const { return node->GetInputsNum(); }
  size_t GetComputeNodeOutputNum() const { return node->GetOutputsNum(); }
  const ComputeNodeInfo* GetComputeNodeInfo() const { return node; }
  const RuntimeAttrs* GetAttrs() const { return &node->attributes; }
  const char* GetNodeType() const { return node->name; }
  const char* GetNodeName() const { return node->name; }
  ComputeNodeInfo* node;
};

struct InferShapeContext : ExtendedKernelContext {
  NPU_MODEL_INPUT_GETTERS(Shape, const Shape*, tensor ? &tensor->shape.shape : nullptr)
  Shape* GetOutputShape(size_t index) {
    Tensor* tensor = node->outputs.At(index);
    if (tensor && node->inferredShapes.insert(index).second) tensor->shape.shape = Shape();
    return tensor ? &tensor->shape.shape : nullptr;
  }
};

struct InferDataTypeContext : ExtendedKernelContext {
  NPU_MODEL_INPUT_GETTERS(DataType, ge::DataType, tensor ? tensor->type : ge::DT_UNDEFINED)
  ge::DataType GetOutputDataType(size_t index) const { return DataTypeOf(node->outputs.At(index)); }
  ge::graphStatus SetOutputDataType(size_t index, ge::DataType type) {
    if (!node->outputs.At(index)) return ge::GRAPH_FAILED;
    node->outputs.At(index)->type = type;
    return ge::GRAPH_SUCCESS;
  }
};

// Ranges of sizes serve only graphs, so nothing calls the function that takes these.
template <typename T>
struct Range {
  T* GetMin() const { return least; }
  T* GetMax() const { return most; }
  void SetMin(T* value) { least = value; }
  void SetMax(T* value) { most = value; }
  T *least, *most;
};
struct InferShapeRangeContext : ExtendedKernelContext {
  const Range<Shape>* GetInputShapeRange(size_t) const { return nullptr; }
  Range<Shape>* GetOutputShapeRange(size_t) { return nullptr; }
};

struct TilingData {
  void* GetData() { return words.data(); }
  const void* GetData() const { return words.data(); }
  size_t GetCapacity() const { return 8 * words.size(); }
  size_t GetDataSize() const { return size; }
  void SetDataSize(size_t bytes) { size = bytes; }
  template <typename T>
  ge::graphStatus Append(const T* values, size_t count) {
    if (memcpy_s(static_cast<char*>(GetData()) + size, GetCapacity() - size, values,
                 count * sizeof(T)))
      return ge::GRAPH_FAILED;
    return size += count * sizeof(T), ge::GRAPH_SUCCESS;
  }
  template <typename T>
  ge::graphStatus Append(const T& value) {
    return Append(&value, 1);
  }
  std::vector<uint64_t> words;
  size_t size = 0;
};

struct PlatformContext : ExtendedKernelContext {
  fe::PlatFormInfos* GetPlatformInfo() const {
    static fe::PlatFormInfos chip;
    return &chip;
  }
  void* compileInfo = nullptr;
};

struct TilingParseContext : PlatformContext {
  const char* GetCompiledJson() const { return "{}"; }
  template <typename T>
  T* GetCompiledInfo() {
    return static_cast<T*>(compileInfo);
  }
};

#define NPU_MODEL_SETTING(Name, T, member)                                         \
  ge::graphStatus Set##Name(T value) { return member = value, ge::GRAPH_SUCCESS; } \
  T Get##Name() const { return member; }

struct TilingContext : PlatformContext {
  NPU_MODEL_INPUT_GETTERS(Shape, const StorageShape*, tensor ? &tensor->shape : nullptr)
  const StorageShape* GetOutputShape(size_t index) const {
    return ShapeOf(node->outputs.At(index));
  }
  const void* GetCompileInfo() const { return compileInfo; }
  template <typename T>
  const T* GetCompileInfo() const {
    return static_cast<const T*>(compileInfo);
  }
  int32_t GetDeterministic() const { return 0; }

  NPU_MODEL_SETTING(TilingKey, uint64_t, key)
  NPU_MODEL_SETTING(BlockDim, uint32_t, blocks)
  NPU_MODEL_SETTING(SimdNumBlocks, uint32_t, blocks)
  NPU_MODEL_SETTING(ScheduleMode, uint32_t, scheduleMode)
  NPU_MODEL_SETTING(LocalMemorySize, uint32_t, localMemory)
  NPU_MODEL_SETTING(DynUBufSize, uint32_t, localMemory)
  NPU_MODEL_SETTING(NeedAtomic, bool, needsAtomic)

  TilingData* GetRawTilingData() { return &data; }
  template <typename T>
  T* GetTilingData() {
    if (sizeof(T) > data.GetCapacity()) return nullptr;
    return data.SetDataSize(sizeof(T)), static_cast<T*>(data.GetData());
  }
  size_t* GetWorkspaceSizes(size_t count) {
    return count <= 16 ? workspaceCount = count, workspaces : nullptr;
  }
  size_t GetWorkspaceNum() const { return workspaceCount; }

  TilingData data;
  uint64_t key = 0;
  uint32_t blocks = 0, scheduleMode = 0, localMemory = 0;
  bool needsAtomic = false;
  size_t workspaces[16] = {}, workspaceCount = 0;
};

}  // namespace gert
