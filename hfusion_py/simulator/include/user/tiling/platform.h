// The chip, as the host sees it: a 910B with 48 vector cores, a 950 with 64, or a 310P with 8.
#pragma once

enum class NpuArch : uint32_t {
  DAV_1001 = 1001,
  DAV_2002 = 2002,
  DAV_2201 = 2201,
  DAV_3002 = 3002,
  DAV_3003 = 3003,
  DAV_3113 = 3113,
  DAV_3510 = 3510,
  DAV_5102 = 5102,
  DAV_RESV = 0xFFFF
};

namespace fe {

enum class LocalMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM, RESERVED };

class PlatFormInfos {
 public:
  uint32_t GetCoreNum() const { return npu_model::kIs950 ? 64 : npu_model::kIs310P ? 8 : 48; }
  uint32_t GetCoreNumByType(const std::string& type) const {
    return GetCoreNum() / (type == "AiCore" && !npu_model::kIs310P ? 2 : 1);
  }
  void GetLocalMemSize(LocalMemType type, uint64_t& bytes) const {
    static const uint64_t kilobytes[][7] = {{64, 64, 128, 512, 192 << 10, 192, 64 << 20},
                                            {64, 64, 256, 512, 128 << 10, 248, 64 << 20},
                                            {64, 64, 256, 1024, 16 << 10, 256, 24 << 20}};
    bytes = type < LocalMemType::RESERVED
                ? kilobytes[npu_model::kIs950 + 2 * npu_model::kIs310P][int(type)] << 10
                : 0;
  }
};

}  // namespace fe

namespace platform_ascendc {

using CoreMemType = fe::LocalMemType;
enum class ReservedSize { RESERVED_SIZE_8K, RESERVED_SIZE_16K, RESERVED_SIZE_32K };
enum class SocVersion {
  ASCEND910,
  ASCEND910B,
  ASCEND310P,
  ASCEND310B,
  ASCEND950,
  ASCEND910_95 = ASCEND950,
  ASCEND910_55,
  ASCEND910_93 = 12,
  KIRINX90 = 20,
  KIRIN9030,
  RESERVED_VERSION = 99999
};

class PlatformAscendC {
 public:
  explicit PlatformAscendC(fe::PlatFormInfos* = nullptr) {}
  uint32_t GetCoreNum() const { return chip_.GetCoreNum(); }
  uint32_t GetCoreNumAiv() const { return chip_.GetCoreNum(); }
  uint32_t GetCoreNumAic() const { return chip_.GetCoreNumByType("AiCore"); }
  uint32_t GetCoreNumVector() const { return npu_model::kIs310P ? 7 : 0; }
  uint32_t GetVecRegLen() const { return 256; }
  uint32_t GetLibApiWorkSpaceSize() const { return (npu_model::kIs310P ? 2 : 16) << 20; }
  // An A3 says that it is a 910B.
  SocVersion GetSocVersion() const {
    return npu_model::kIs950    ? SocVersion::ASCEND950
           : npu_model::kIs310P ? SocVersion::ASCEND310P
                                : SocVersion::ASCEND910B;
  }
  NpuArch GetCurNpuArch() const { return NpuArch(NPU_MODEL_ARCH); }

  void ReserveLocalMemory(ReservedSize size) { reserved_ = 8192 << int(size); }
  void GetCoreMemSize(CoreMemType type, uint64_t& bytes) const {
    chip_.GetLocalMemSize(type, bytes);
    if (NPU_MODEL_ARCH == 2201 && (type == CoreMemType::UB || type == CoreMemType::L1))
      bytes -= 256;
    if (type == CoreMemType::UB) bytes -= reserved_;
  }

  // The blocks that hold `slices` vector cores.
  uint32_t CalcTschBlockDim(uint32_t slices, uint32_t cubes, uint32_t vectors) const {
    uint32_t ratio = cubes && cubes <= vectors ? vectors / cubes : 1;
    return (slices + ratio - 1) / ratio;
  }
  uint32_t CalcTschNumBlocks(uint32_t slices, uint32_t cubes, uint32_t vectors) const {
    return CalcTschBlockDim(slices, cubes, vectors);
  }

 private:
  fe::PlatFormInfos chip_;
  uint32_t reserved_ = 0;
};

struct PlatformAscendCManager {
  static PlatformAscendC* GetInstance(const char* = nullptr) {
    static PlatformAscendC platform;
    return &platform;
  }
};

}  // namespace platform_ascendc
