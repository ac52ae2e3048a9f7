// Describes torch_npu's tensors to the tiling function, and gives them the layout that a kernel addresses.
#pragma once

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <torch/library.h>

#include "../op_host/hfusion_call.h"
#include "torch_npu/csrc/core/npu/NPUFormat.h"
#include "torch_npu/csrc/core/npu/NPUStream.h"

namespace hfusion {

// In the order of DType.
constexpr at::ScalarType SCALAR_TYPES[] = {at::kBool, at::kChar, at::kShort, at::kInt, at::kLong, at::kByte,
    at::kUInt16, at::kUInt32, at::kUInt64, at::kHalf, at::kBFloat16, at::kFloat};

// That of the first tensor that is given, or else the current NPU.
inline at::Device DeviceOf(std::initializer_list<at::TensorList> arguments)
{
    for (const at::TensorList tensors : arguments) {
        if (!tensors.empty() && tensors[0].defined()) {
            return tensors[0].device();
        }
    }
    return c10_npu::getCurrentNPUStream().device();
}

inline TensorInfo Describe(const at::Tensor& tensor, at::Device device)
{
    if (!tensor.defined() || tensor.dim() > MOST_RANK) {
        return {DType::OTHER, 0, {}};
    }
    TORCH_CHECK(tensor.device() == device, "the tensors are on both ", device, " and ", tensor.device());
    const auto* type = std::find(std::begin(SCALAR_TYPES), std::end(SCALAR_TYPES), tensor.scalar_type());
    TensorInfo info{static_cast<DType>(type - SCALAR_TYPES), tensor.dim(), {}};
    for (int64_t axis = 0; axis < info.rank; ++axis) {
        info.shape[axis] = tensor.sym_size(axis).guard_int(__FILE__, __LINE__);
    }
    return info;
}

inline at::Tensor Allocate(const TensorInfo& info, at::Device device)
{
    const at::ScalarType type = SCALAR_TYPES[static_cast<int64_t>(info.dtype)];
    return at::empty(at::IntArrayRef(info.shape, info.rank), at::TensorOptions(type).device(device));
}

inline uint8_t* AddressOf(const at::Tensor& tensor)
{
    return tensor.defined() ? static_cast<uint8_t*>(tensor.data_ptr()) : nullptr;
}

template <typename Items>
List<typename Items::value_type> ListOf(const Items& items)
{
    return {items.data(), static_cast<int64_t>(items.size())};
}

template <typename Items, typename Function, typename... Arguments>
auto MapList(const Items& items, Function function, const Arguments&... arguments)
{
    std::vector<decltype(function(items[0], arguments...))> results;
    for (const auto& item : items) {
        results.push_back(function(item, arguments...));
    }
    return results;
}

// torch_npu may store a tensor in blocks, as FRACTAL_NZ or NC1HWC0, behind ordinary sizes and strides.
// Moving a model to the NPU can do that to its weights.
inline bool IsBlocked(const at::Tensor& tensor)
{
    const int64_t format = at_npu::native::get_npu_format(tensor);
    return format != ACL_FORMAT_ND && format != ACL_FORMAT_NCHW && format != ACL_FORMAT_NHWC &&
           format != ACL_FORMAT_NCDHW;
}

inline at::Tensor WithoutBlocking(const at::Tensor& tensor)
{
    if (!IsBlocked(tensor)) {
        return tensor;
    }
    const at::Tensor plain = at_npu::native::npu_format_cast(tensor, ACL_FORMAT_ND);
    TORCH_CHECK(!IsBlocked(plain), "torch_npu did not cast a tensor to the format ND");
    return plain;
}

inline at::Tensor Dense(const at::Tensor& tensor)
{
    return tensor.defined() ? WithoutBlocking(tensor).contiguous() : tensor;
}

inline bool HasStrides(const at::Tensor& tensor, const int64_t* strides)
{
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
        if (tensor.size(axis) > 1 && tensor.stride(axis) != strides[axis]) {
            return false;
        }
    }
    return true;
}

inline at::Tensor WithStrides(const at::Tensor& given, const int64_t* strides)
{
    const at::Tensor tensor = given.defined() ? WithoutBlocking(given) : given;
    if (!tensor.defined() || HasStrides(tensor, strides)) {
        return tensor;
    }
    return at::empty_strided(tensor.sizes(), at::IntArrayRef(strides, tensor.dim()), tensor.options()).copy_(tensor);
}

// For tensors that cannot be copied. With no strides, they must be dense.
inline void RequireLayout(at::TensorList tensors, const char* name, const int64_t* strides = nullptr)
{
    for (const at::Tensor& tensor : tensors) {
        if (tensor.defined()) {
            TORCH_CHECK(!IsBlocked(tensor), name, " must not be in a blocked NPU format such as FRACTAL_NZ");
            TORCH_CHECK(strides != nullptr || tensor.is_contiguous(), name, " must be dense");
            TORCH_CHECK(strides == nullptr || HasStrides(tensor, strides), name, " must have the strides of its type");
        }
    }
}

// A tensor that is written shares no memory with the others of its list, nor with other arguments.
inline void RequireApart(at::TensorList written, std::initializer_list<at::TensorList> others)
{
    std::vector<at::Tensor> seen;
    for (const at::TensorList tensors : others) {
        seen.insert(seen.end(), tensors.begin(), tensors.end());
    }
    for (const at::Tensor& tensor : written) {
        for (const at::Tensor& other : seen) {
            if (tensor.defined() && other.defined()) {
                at::assert_no_overlap(tensor, other);
            }
        }
        seen.push_back(tensor);
    }
}

}  // namespace hfusion
