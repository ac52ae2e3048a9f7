// Reads a call from CANN's tiling and inference contexts.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "hfusion_call.h"
#include "register/op_def_registry.h"

namespace hfusion {

inline DType TypeOf(ge::DataType type)
{
    static const ge::DataType TYPES[] = {  // In the order of DType.
        ge::DT_BOOL, ge::DT_INT8, ge::DT_INT16, ge::DT_INT32, ge::DT_INT64, ge::DT_UINT8,
        ge::DT_UINT16, ge::DT_UINT32, ge::DT_UINT64, ge::DT_FLOAT16, ge::DT_BF16, ge::DT_FLOAT};
    int64_t number = 0;
    while (number < static_cast<int64_t>(DType::OTHER) && TYPES[number] != type) {
        ++number;
    }
    return static_cast<DType>(number);
}

inline const gert::Shape& SizesOf(const gert::Shape& shape) { return shape; }
inline const gert::Shape& SizesOf(const gert::StorageShape& shape) { return shape.GetOriginShape(); }

template <typename Shape>
TensorInfo ReadTensor(const Shape* shape, const gert::CompileTimeTensorDesc* desc)
{
    if (shape == nullptr || desc == nullptr) {
        return {DType::OTHER, 0, {}};
    }
    TensorInfo tensor{TypeOf(desc->GetDataType()), static_cast<int64_t>(SizesOf(*shape).GetDimNum()), {}};
    for (int64_t axis = 0; axis < tensor.rank; ++axis) {
        tensor.shape[axis] = SizesOf(*shape).GetDim(axis);
    }
    return tensor;
}

// CANN gives a tensor of rank 0 either no size or the one size 1.
inline void ReadAsScalar(TensorInfo& tensor) { tensor.rank -= tensor.rank == 1 && tensor.shape[0] == 1; }

// Owns the items of a call's lists.
class Storage {
public:
    template <typename T>
    List<T> Keep(std::vector<T> items)
    {
        const auto kept = std::make_shared<std::vector<T>>(std::move(items));
        lists.push_back(kept);
        return {kept->data(), static_cast<int64_t>(kept->size())};
    }

private:
    std::vector<std::shared_ptr<void>> lists;
};

template <typename Context>
List<TensorInfo> ReadTensors(Context* context, size_t input, Storage& storage)
{
    std::vector<TensorInfo> tensors;
    while (const auto* shape = context->GetDynamicInputShape(input, tensors.size())) {
        tensors.push_back(ReadTensor(shape, context->GetDynamicInputDesc(input, tensors.size())));
    }
    return storage.Keep(std::move(tensors));
}

// CANN narrows a float attribute to 32 bits. The shortest decimal that narrows to it is what the caller wrote.
inline double Widened(float number)
{
    char text[32];
    for (int digits = 1; digits < 9; ++digits) {
        if (std::snprintf(text, sizeof(text), "%.*g", digits, number) > 0 && std::strtof(text, nullptr) == number) {
            return std::strtod(text, nullptr);
        }
    }
    return number;
}

inline List<int64_t> ReadInts(const gert::TypedContinuousVector<int64_t>* list)
{
    return {list->GetData(), static_cast<int64_t>(list->GetSize())};
}

inline List<double> ReadFloats(const gert::TypedContinuousVector<float>* list, Storage& storage)
{
    std::vector<double> numbers;
    for (size_t index = 0; index < list->GetSize(); ++index) {
        numbers.push_back(Widened(list->GetData()[index]));
    }
    return storage.Keep(std::move(numbers));
}

// CANN has no None. An empty list or string stands for it, and a number that may be None comes in a list.

template <typename T>
Optional<List<T>> UnlessEmpty(List<T> list) { return {list.length > 0, list}; }

inline Optional<const char*> UnlessBlank(const char* text) { return {text[0] != '\0', text}; }

template <typename T, typename Item>
Optional<T> FirstOf(List<Item> list) { return {list.length > 0, static_cast<T>(list[0])}; }

// Inferring shapes.

// While a graph is being built, a size may be negative.
inline bool AreSizesKnown(const gert::InferShapeContext* context)
{
    bool areKnown = true;
    for (size_t input = 0; input < context->GetComputeNodeInputNum(); ++input) {
        const gert::Shape* shape = context->GetInputShape(input);
        for (size_t axis = 0; shape != nullptr && axis < shape->GetDimNum(); ++axis) {
            areKnown = areKnown && shape->GetDim(axis) >= 0;
        }
    }
    return areKnown;
}

// To CANN, a size of -1 is unknown, and a lone -2 stands for any rank. An output past `shapes` gets that.
inline ge::graphStatus WritePartialShapes(gert::InferShapeContext* context, const std::vector<gert::Shape>& shapes)
{
    for (size_t output = 0; output < context->GetComputeNodeOutputNum(); ++output) {
        gert::Shape* shape = context->GetOutputShape(output);
        if (shape == nullptr) {
            return ge::GRAPH_FAILED;
        }
        *shape = output < shapes.size() ? shapes[output] : gert::Shape({-2});
    }
    return ge::GRAPH_SUCCESS;
}

inline ge::graphStatus WriteShapes(gert::InferShapeContext* context, const std::vector<TensorInfo>& tensors)
{
    for (size_t output = 0; output < tensors.size(); ++output) {
        gert::Shape* shape = context->GetOutputShape(output);
        if (shape == nullptr) {
            return ge::GRAPH_FAILED;
        }
        shape->SetDimNum(0);
        for (int64_t axis = 0; axis < tensors[output].rank; ++axis) {
            shape->AppendDim(tensors[output].shape[axis]);
        }
    }
    return ge::GRAPH_SUCCESS;
}

// Sets the type of every tensor of an output that may be a list.
inline void SetOutputTypes(gert::InferDataTypeContext* context, size_t output, ge::DataType type)
{
    const auto* tensors = context->GetIrOutputInstanceInfo(output);
    for (size_t index = 0; tensors != nullptr && index < tensors->GetInstanceNum(); ++index) {
        context->SetOutputDataType(tensors->GetInstanceStart() + index, type);
    }
}

}  // namespace hfusion
