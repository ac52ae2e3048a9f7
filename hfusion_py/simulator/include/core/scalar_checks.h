// Receives what -fsanitize finds in a kernel's scalar code, and makes a fault of it.
// Only for a separate core, with kernels built with -fno-exceptions and no sanitizer runtime.
#pragma once

#include "state.h"

namespace npu_model {

// Every report starts with a file name and a line, as a Site does. The host's code is not judged.
inline void ScalarFault(void* report, const char* problem) {
  if (!current || (current->hostsProgram && current->core.index < 0)) return;
  (std::strstr(problem, "division") ? Fail : Doubt)({"scalar code", *static_cast<Site*>(report)},
                                                    "%s", problem);
}

}  // namespace npu_model

#define NPU_MODEL_SCALAR_CHECK(check, problem)                                          \
  extern "C" NPU_MODEL_EXPORT void __ubsan_handle_##check(void* report, void*, void*) { \
    npu_model::ScalarFault(report, problem);                                            \
  }
NPU_MODEL_SCALAR_CHECK(add_overflow, "a signed addition overflows")
NPU_MODEL_SCALAR_CHECK(sub_overflow, "a signed subtraction overflows")
NPU_MODEL_SCALAR_CHECK(mul_overflow, "a signed multiplication overflows")
NPU_MODEL_SCALAR_CHECK(divrem_overflow, "an integer division is by zero, or overflows")
NPU_MODEL_SCALAR_CHECK(shift_out_of_bounds, "a shift amount is negative, or not below the width")

#define NPU_MODEL_UNARY_SCALAR_CHECK(check, problem)                             \
  extern "C" NPU_MODEL_EXPORT void __ubsan_handle_##check(void* report, void*) { \
    npu_model::ScalarFault(report, problem);                                     \
  }
NPU_MODEL_UNARY_SCALAR_CHECK(negate_overflow, "a signed negation overflows")
NPU_MODEL_UNARY_SCALAR_CHECK(float_cast_overflow,
                             "a float does not fit the integer that it is cast to")
