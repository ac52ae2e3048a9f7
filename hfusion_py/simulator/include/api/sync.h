// Waits between cores. The model keeps the signals itself, and leaves their workspaces alone.
#pragma once

#include "kernel.h"
#include "tensor.h"

namespace npu_model {

// Each kind of wait posts on channels of its own. SyncAll's is kAllCores.
constexpr int64_t PairChannel(int64_t core, int64_t event) { return core << 16 | event << 2; }
constexpr int64_t ChainChannel(int64_t core) { return core << 16 | 1; }
constexpr int64_t FlagChannel(int64_t flag) { return flag << 2 | 2; }

}  // namespace npu_model

namespace AscendC {

template <bool isAIVOnly = true>
void SyncAll(NPU_MODEL_SITE) {
  npu_model::Call call = npu_model::NotOn310P({"SyncAll", site});
  npu_model::Require(call, isAIVOnly, "it waits for cube cores, and the model has none");
  npu_model::MeetCores(call, npu_model::CoreCount());
}
template <bool isAIVOnly = true>
void SyncAll(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>& workspace,
             int32_t usedCores = 0, NPU_MODEL_SITE) {
  int64_t cores = usedCores ? usedCores : npu_model::CoreCount();
  npu_model::Require({"SyncAll", site}, workspace.GetSize() >= 8 * cores,
                     "ubWorkspace needs 32 bytes for each core");
  npu_model::MeetCores({"SyncAll", site}, cores);
}

template <bool isAIVOnly = true>
void IBSet(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&, int32_t core, int32_t event,
           NPU_MODEL_SITE) {
  npu_model::Post({"IBSet", site}, npu_model::PairChannel(core, event));
}
template <bool isAIVOnly = true>
void IBWait(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&, int32_t core, int32_t event,
            NPU_MODEL_SITE) {
  npu_model::AwaitPosts({"IBWait", site}, npu_model::PairChannel(core, event), 1);
}

// The cores take turns in a ring, which starts at the first.
inline void InitDetermineComputeWorkspace(GlobalTensor<int32_t>&, LocalTensor<int32_t>&,
                                          NPU_MODEL_SITE) {
  if (GetBlockIdx() == 0)
    npu_model::Post({"InitDetermineComputeWorkspace", site}, npu_model::ChainChannel(0));
}
inline void WaitPreBlock(GlobalTensor<int32_t>&, LocalTensor<int32_t>&, NPU_MODEL_SITE) {
  npu_model::AwaitPosts({"WaitPreBlock", site}, npu_model::ChainChannel(GetBlockIdx()), 1);
}
inline void NotifyNextBlock(GlobalTensor<int32_t>&, LocalTensor<int32_t>&, NPU_MODEL_SITE) {
  npu_model::Post({"NotifyNextBlock", site},
                  npu_model::ChainChannel((GetBlockIdx() + 1) % npu_model::CoreCount()));
}

template <uint8_t mode, pipe_t pipe>
void CrossCoreSetFlag(uint16_t flag, NPU_MODEL_SITE) {
  npu_model::Require({"CrossCoreSetFlag", site}, mode == 0, "the model has only mode 0");
  npu_model::Post({"CrossCoreSetFlag", site}, npu_model::FlagChannel(flag), pipe);
}
template <uint8_t mode = 0, pipe_t pipe = PIPE_S>
void CrossCoreWaitFlag(uint16_t flag, NPU_MODEL_SITE) {
  // Only the 950 can hold back one pipe. Elsewhere the scalar unit waits, and so all pipes do.
  npu_model::AwaitPosts({"CrossCoreWaitFlag", site}, npu_model::FlagChannel(flag),
                        npu_model::CoreCount(), npu_model::kIs950 ? pipe : PIPE_S);
}

// Launches never overlap here, and the scalar unit's accesses complete in order.
enum class MemDsbT { ALL, DDR, UB, SEQ };
template <MemDsbT>
void DataSyncBarrier() {}
template <pipe_t = PIPE_MTE3, pipe_t = PIPE_ALL>
void SetNextTaskStart() {}
inline void WaitPreTaskEnd() {}

template <typename T>
T ReadGmByPassDCache(T* address, NPU_MODEL_SITE) {
  npu_model::Call call{"ReadGmByPassDCache", site};
  T value;
  npu_model::Poll();
  npu_model::GetGlobal(call, {reinterpret_cast<uint8_t*>(address)}, &value, sizeof(T), false);
  return value;
}
template <typename T>
void WriteGmByPassDCache(T* address, T value, NPU_MODEL_SITE) {
  npu_model::SetGlobal({"WriteGmByPassDCache", site}, {reinterpret_cast<uint8_t*>(address)}, &value,
                       sizeof(T), false);
}

}  // namespace AscendC
