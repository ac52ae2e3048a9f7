// Plays the NPU with CPU tensors. torch_npu's headers are real, but its library needs CANN.
#pragma once

#include <ATen/ATen.h>
#include <torch/library.h>

#define PrivateUse1 CPU
#include "torch_npu/csrc/core/npu/NPUFormat.h"
#include "torch_npu/csrc/core/npu/NPUStream.h"

// A tensor that starts with 129 counts as FRACTAL_NZ. Casting it negates it.
int64_t at_npu::native::get_npu_format(const at::Tensor& tensor) {
  bool isBlocked = tensor.numel() && tensor.flatten()[0].item<double>() == 129;
  return isBlocked ? ACL_FORMAT_FRACTAL_NZ : ACL_FORMAT_ND;
}
at::Tensor at_npu::native::npu_format_cast(const at::Tensor& tensor, int64_t) { return -tensor; }

c10_npu::NPUStream c10_npu::getCurrentNPUStream(c10::DeviceIndex) {
  return NPUStream(NPUStream::UNCHECKED, c10::Stream(c10::Stream::DEFAULT, at::kCPU));
}
aclrtStream c10_npu::NPUStream::stream(bool) const { return nullptr; }
