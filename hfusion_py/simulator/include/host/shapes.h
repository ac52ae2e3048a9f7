// The shape functions of opbase.
#pragma once

#include "log.h"

namespace Ops::Base {

inline void SetUnknownRank(gert::Shape& shape) { shape = {ge::UNKNOWN_DIM_NUM}; }
inline bool IsUnknownRank(const gert::Shape& shape) {
  return shape == gert::Shape{ge::UNKNOWN_DIM_NUM};
}
inline void SetUnknownShape(int64_t rank, gert::Shape& shape) {
  for (shape = {}; rank > 0; --rank) shape.AppendDim(ge::UNKNOWN_DIM);
}
inline bool IsUnknownShape(const gert::Shape& shape) {
  return std::count(&shape[0], &shape[0] + shape.GetDimNum(), ge::UNKNOWN_DIM);
}
inline const gert::Shape& EnsureNotScalar(const gert::Shape& shape) {
  static const gert::Shape one{1};
  return shape.IsScalar() ? one : shape;
}
template <typename Rank, typename Axis>
bool CheckAxisBounds(Rank rank, Axis axis) {
  return axis == 0 || (-int64_t(rank) <= int64_t(axis) && int64_t(axis) < int64_t(rank));
}

template <typename T>
bool GetValueToShape(const gert::Tensor* tensor, gert::Shape& shape) {
  const T* sizes = tensor->GetData<T>();
  shape = {};
  for (int64_t i = 0; sizes && i < tensor->GetShapeSize(); ++i) shape.AppendDim(sizes[i]);
  return sizes;
}
template <typename Context>
bool GetConstIntToShape(const Context* context, int64_t input, gert::Shape& shape) {
  const gert::Tensor* tensor = context->GetInputTensor(input);
  switch (tensor ? tensor->type : ge::DT_UNDEFINED) {
    case ge::DT_INT32: return GetValueToShape<int32_t>(tensor, shape);
    case ge::DT_UINT32: return GetValueToShape<uint32_t>(tensor, shape);
    case ge::DT_INT64:
    case ge::DT_UINT64: return GetValueToShape<int64_t>(tensor, shape);
    default: return false;
  }
}
template <typename Context, typename T>
bool GetConstInt(const Context* context, int64_t input, T& value) {
  gert::Shape values;
  if (!GetConstIntToShape(context, input, values) || values.IsScalar()) return false;
  return value = T(values[0]), true;
}

inline ge::graphStatus InferShape4Elewise(gert::InferShapeContext* context) {
  for (size_t i = 0; i < context->GetComputeNodeOutputNum(); ++i)
    *context->GetOutputShape(i) = *context->GetInputShape(0);
  return ge::GRAPH_SUCCESS;
}

inline bool BroadcastShape(const std::vector<const gert::Shape*>& shapes, gert::Shape* out) {
  size_t rank = 0;
  for (const gert::Shape* shape : shapes) rank = std::max(rank, shape->GetDimNum());
  gert::Shape result;
  while (result.GetDimNum() < rank) result.AppendDim(1);
  for (const gert::Shape* shape : shapes)
    for (size_t axis = 0; axis < shape->GetDimNum(); ++axis) {
      int64_t size = shape->GetDim(axis), &joint = result[rank - shape->GetDimNum() + axis];
      if (joint == 1) joint = size;
      OP_CHECK_IF(size != 1 && size != joint,
                  OP_LOGE("", "%s cannot be broadcast", ToString(shapes).c_str()), return false);
    }
  return *out = result, true;
}
inline bool BroadcastShape(const gert::Shape* a, const gert::Shape* b, gert::Shape* out) {
  return BroadcastShape({a, b}, out);
}
inline ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context, size_t inputs) {
  std::vector<const gert::Shape*> shapes;
  for (size_t i = 0; i < inputs; ++i) shapes.push_back(context->GetInputShape(i));
  return BroadcastShape(shapes, context->GetOutputShape(0)) ? ge::GRAPH_SUCCESS : ge::GRAPH_FAILED;
}
inline ge::graphStatus InferShape4Broadcast(gert::InferShapeContext* context) {
  return InferShape4Broadcast(context, 2);
}

template <typename T>
ge::graphStatus ReduceAxes(const gert::Shape* shape, const T* axes, int32_t count, bool keeps,
                           gert::Shape* out) {
  int64_t rank = shape->GetDimNum();
  std::set<int64_t> reduced;
  for (int32_t i = 0; i < count; ++i) {
    OP_CHECK_IF(!CheckAxisBounds(rank, axes[i]), OP_LOGE("", "there is no axis %ld", long(axes[i])),
                return ge::GRAPH_FAILED);
    reduced.insert(axes[i] < 0 ? axes[i] + rank : axes[i]);
  }
  gert::Shape result;
  for (int64_t axis = 0; axis < rank; ++axis)
    if (keeps || !reduced.count(axis)) result.AppendDim(reduced.count(axis) ? 1 : (*shape)[axis]);
  return *out = result, ge::GRAPH_SUCCESS;
}
template <typename T>
ge::graphStatus ReduceDimsWithKeepDims(const gert::Shape* shape, const T* axes, int32_t count,
                                       gert::Shape* out) {
  return ReduceAxes(shape, axes, count, true, out);
}
template <typename T>
ge::graphStatus ReduceDimsWithoutKeepDims(const gert::Shape* shape, const T* axes, int32_t count,
                                          gert::Shape* out) {
  return ReduceAxes(shape, axes, count, false, out);
}
template <typename T>
ge::graphStatus ReduceDims(const gert::Shape* shape, const gert::Tensor* axes, int32_t count,
                           bool keeps, gert::Shape* out) {
  return ReduceAxes(shape, axes->GetData<T>(), count, keeps, out);
}
// The axes are the second input, and the first attribute says whether to keep them.
inline ge::graphStatus InferShape4Reduce(gert::InferShapeContext* context) {
  gert::Shape axes;
  const bool* keeps = context->GetAttrs()->GetBool(0);
  if (!keeps || !GetConstIntToShape(context, 1, axes)) return ge::GRAPH_FAILED;
  return ReduceAxes(context->GetInputShape(0), &axes[0], axes.GetDimNum(), *keeps,
                    context->GetOutputShape(0));
}

}  // namespace Ops::Base
