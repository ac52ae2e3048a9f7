// What printed entries use that g++ or the CPU model lacks.
#pragma once

#include "kernel_operator.h"

#define HFUSION_LAUNCH(kernel, cores, stream, ...) kernel(__VA_ARGS__)
#define KERNEL_TYPE_MIX_AIV_1_0 KERNEL_TYPE_AIV_ONLY

namespace AscendC {
void SyncAll();
uint8_t* GetUserWorkspace(uint8_t*);
}  // namespace AscendC
