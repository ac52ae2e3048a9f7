#pragma once

namespace platform_ascendc {
struct PlatformAscendCManager {
  static PlatformAscendCManager* GetInstance() {
    static PlatformAscendCManager manager;
    return &manager;
  }
  unsigned GetCoreNumAiv() const { return 8; }
};
}  // namespace platform_ascendc
