#pragma once

#include <ATen/ATen.h>

namespace c10_npu {
struct NPUStream {
    at::Device device() const;
    void* stream(bool) const;
};
NPUStream getCurrentNPUStream();
}  // namespace c10_npu
