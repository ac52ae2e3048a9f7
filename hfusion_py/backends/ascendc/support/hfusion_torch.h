// Gives a torch_npu tensor the layout that a kernel addresses.
#pragma once

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <torch/library.h>

#include "torch_npu/csrc/core/npu/NPUFormat.h"
#include "torch_npu/csrc/core/npu/NPUStream.h"

namespace hfusion {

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

inline bool HasStrides(const at::Tensor& tensor, at::IntArrayRef strides)
{
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
        if (tensor.size(axis) > 1 && tensor.stride(axis) != strides[axis]) {
            return false;
        }
    }
    return true;
}

inline at::Tensor WithStrides(const at::Tensor& tensor, at::IntArrayRef strides)
{
    if (HasStrides(tensor, strides)) {
        return tensor;
    }
    return at::empty_strided(tensor.sizes(), strides, tensor.options()).copy_(tensor);
}

}  // namespace hfusion
