#pragma once

#include <cstdint>

namespace platform_ascendc {
struct PlatformAscendC {
    explicit PlatformAscendC(void*);
    uint32_t GetCoreNumAiv() const;
    uint32_t GetLibApiWorkSpaceSize() const;
};
struct PlatformAscendCManager {
    static PlatformAscendC* GetInstance();
};
}  // namespace platform_ascendc
