// What opbase gives a tiling function: the chip's sizes, and a base for tiling classes.
#pragma once

#include "shapes.h"

#define ASCENDC_EXTERN_C

namespace Ops::Base {

#define NPU_MODEL_CHIP_FACT(Name, ...)                       \
  inline uint32_t Name(const gert::PlatformContext*) {       \
    [[maybe_unused]] platform_ascendc::PlatformAscendC chip; \
    return __VA_ARGS__;                                      \
  }
NPU_MODEL_CHIP_FACT(GetAivCoreNum, chip.GetCoreNumAiv())
NPU_MODEL_CHIP_FACT(GetAicCoreNum, chip.GetCoreNumAic())
NPU_MODEL_CHIP_FACT(GetWorkspaceSize, chip.GetLibApiWorkSpaceSize())
NPU_MODEL_CHIP_FACT(GetUbBlockSize, 32)
NPU_MODEL_CHIP_FACT(GetVRegSize, 256)
NPU_MODEL_CHIP_FACT(GetCacheLineSize, 256)
NPU_MODEL_CHIP_FACT(GetSectorCacheLineSize, 128)
inline uint32_t GetUbSize(const gert::PlatformContext*) {
  uint64_t bytes;
  platform_ascendc::PlatformAscendC().GetCoreMemSize(platform_ascendc::CoreMemType::UB, bytes);
  return bytes;
}
inline bool IsRegbaseSocVersion(const gert::PlatformContext*) { return npu_model::kIs950; }

struct AiCoreParams {
  uint64_t ubSize = 0, numBlocks = 0, aicNum = 0, l1Size = 0, l0aSize = 0, l0bSize = 0, l0cSize = 0;
};
struct CompileInfoCommon {
  uint32_t aivNum, aicNum;
  uint64_t ubSize, l1Size, l0aSize, l0bSize, l0cSize, l2CacheSize;
  int64_t coreNum;
  int32_t socVersion;
  uint32_t rsvd;
};

class TilingBaseClass {
 public:
  explicit TilingBaseClass(gert::TilingContext* context) : context_(context) {}
  virtual ~TilingBaseClass() = default;
  virtual void Reset(gert::TilingContext* context) { context_ = context; }

  // GRAPH_PARAM_INVALID asks the caller to try its next class.
  ge::graphStatus DoTiling() {
    ge::graphStatus status;
    if ((status = GetShapeAttrsInfo()) || (status = GetPlatformInfo())) return status;
    if (!IsCapable()) return ge::GRAPH_PARAM_INVALID;
    if ((status = DoOpTiling()) || (status = DoLibApiTiling()) || (status = GetWorkspaceSize()) ||
        (status = PostTiling()))
      return status;
    context_->SetTilingKey(GetTilingKey());
    DumpTilingInfo();
    return ge::GRAPH_SUCCESS;
  }

 protected:
  virtual ge::graphStatus GetShapeAttrsInfo() = 0;
  virtual ge::graphStatus GetPlatformInfo() = 0;
  virtual bool IsCapable() = 0;
  virtual ge::graphStatus DoOpTiling() = 0;
  virtual ge::graphStatus DoLibApiTiling() = 0;
  virtual ge::graphStatus GetWorkspaceSize() = 0;
  virtual ge::graphStatus PostTiling() = 0;
  virtual uint64_t GetTilingKey() const = 0;
  virtual void DumpTilingInfo() {}

  static uint32_t CalcTschBlockDim(uint32_t slices, uint32_t cubes, uint32_t vectors) {
    return platform_ascendc::PlatformAscendC().CalcTschBlockDim(slices, cubes, vectors);
  }

  gert::TilingContext* context_;
  std::unique_ptr<platform_ascendc::PlatformAscendC> ascendcPlatform_;
  uint32_t blockDim_ = 0;
  uint64_t workspaceSize_ = 0, tilingKey_ = 0;
  AiCoreParams aicoreParams_;
};

}  // namespace Ops::Base
