// What printed entries use that g++ or the CPU model lacks.
#pragma once

#include "kernel_operator.h"

#define HFUSION_LAUNCH(kernel, cores, stream, ...) kernel(__VA_ARGS__)

namespace AscendC {
uint8_t* GetUserWorkspace(uint8_t*);
}  // namespace AscendC
