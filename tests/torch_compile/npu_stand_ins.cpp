// Follows the printed wrappers in one translation unit, and plays the NPU with CPU tensors.

// A tensor that starts with 29 counts as FRACTAL_NZ, whose number that is. Casting it negates it.
int64_t at_npu::native::get_npu_format(const at::Tensor& tensor) {
  bool isBlocked = tensor.numel() && tensor.flatten()[0].item<int>() == ACL_FORMAT_FRACTAL_NZ;
  return isBlocked ? ACL_FORMAT_FRACTAL_NZ : ACL_FORMAT_ND;
}
at::Tensor at_npu::native::npu_format_cast(const at::Tensor& tensor, int64_t) { return -tensor; }

c10_npu::NPUStream c10_npu::getCurrentNPUStream(c10::DeviceIndex) {
  return NPUStream(NPUStream::UNCHECKED, c10::Stream(c10::Stream::DEFAULT, at::kCPU));
}
aclrtStream c10_npu::NPUStream::stream(bool) const { return nullptr; }

// In place of its kernel, @strided copies the first two elements of two rows.
void hfusion_strided::StartOnDevice(const StridedCustomData&, void*, uint8_t* x, uint8_t* y, uint8_t*) {
  for (int row : {0, 1}) std::memcpy(y + row * 96 * 4, x + row * 96 * 4, 2 * 4);
}

TORCH_LIBRARY_IMPL(strided_custom, CPU, m) { m.impl("run", TORCH_FN(hfusion_strided::TorchOperator)); }
