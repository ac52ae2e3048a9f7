// What the host passes to library calls.
#pragma once

namespace AscendC {

enum class TopKMode { TOPK_NORMAL, TOPK_NSMALL };

namespace tiling {
struct SoftMaxTiling {
  uint32_t srcM = 0, srcK = 0, srcSize = 0, outMaxM = 0, outMaxK = 0, outMaxSize = 0, splitM = 0,
           splitK = 0, splitSize = 0, reduceM = 0, reduceK = 0, reduceSize = 0, rangeM = 0,
           tailM = 0, tailSplitSize = 0, tailReduceSize = 0;
};
using LogSoftMaxTiling = SoftMaxTiling;
struct RmsNormTiling {
  uint32_t bLength = 0, sLength = 0, hLength = 0, originalHLength = 0;
  float reciprocalOfHLength = 0;
  uint32_t mainBshLength = 0, mainBsLength = 0, mainBsLengthAlign = 0, loopRound = 0,
           inputTailPos = 0, tailBshLength = 0, tailBsLength = 0;
};
struct PadTiling {
  uint32_t srcHeight = 0, srcWidth = 0, srcOriWidth = 0;
};
using UnPadTiling = PadTiling;
struct TopkTiling {};
}  // namespace tiling

}  // namespace AscendC

using AscendC::tiling::LogSoftMaxTiling;
using AscendC::tiling::PadTiling;
using AscendC::tiling::RmsNormTiling;
using AscendC::tiling::SoftMaxTiling;
using AscendC::tiling::TopkTiling;
using AscendC::tiling::UnPadTiling;
