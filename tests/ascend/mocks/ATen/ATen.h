// The few declarations of PyTorch that a printed operator uses. Only syntax is checked.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <tuple>

namespace at {
enum ScalarType { kBool, kByte, kChar, kShort, kInt, kLong, kHalf, kBFloat16, kFloat };
struct Device {
    bool operator==(const Device&) const;
    bool is_meta() const;
};
struct SymInt {
    int64_t guard_int(const char*, int64_t) const;
};
struct IntArrayRef {
    IntArrayRef(const int64_t*, std::size_t);
    IntArrayRef(const std::initializer_list<int64_t>&);
    const int64_t* data() const;
};
struct TensorOptions {
    TensorOptions();
    TensorOptions(ScalarType);
    TensorOptions device(Device) const;
    TensorOptions dtype(ScalarType) const;
};
struct Tensor {
    Device device() const;
    ScalarType scalar_type() const;
    int64_t dim() const;
    IntArrayRef sizes() const;
    SymInt sym_size(int64_t) const;
    bool is_contiguous() const;
    Tensor contiguous() const;
    Tensor to(Device) const;
    void* data_ptr() const;
    int64_t stride(int64_t) const;
    TensorOptions options() const;
    Tensor& copy_(const Tensor&) const;
};
Tensor empty_strided(IntArrayRef, IntArrayRef, TensorOptions);
Tensor empty(IntArrayRef, TensorOptions);
Tensor from_blob(void*, IntArrayRef, TensorOptions);
}  // namespace at

namespace c10 {
struct DeviceGuard {
    explicit DeviceGuard(at::Device);
};
void Check(bool, const char*);
}  // namespace c10

#define TORCH_CHECK c10::Check
