// Buffers, queues, barriers and flags.
#pragma once

#include "tensor.h"

enum event_t {
  EVENT_ID0,
  EVENT_ID1,
  EVENT_ID2,
  EVENT_ID3,
  EVENT_ID4,
  EVENT_ID5,
  EVENT_ID6,
  EVENT_ID7
};

namespace AscendC {

using QuePosition = TPosition;
using TEventID = int8_t;

template <TPosition from, TPosition to, int32_t depth, auto mask = 0>
class TQueBind {
  static_assert(depth > 0, "in-place queues (depth 0) are not modelled");

 public:
  template <typename T>
  LocalTensor<T> AllocTensor(NPU_MODEL_SITE) {
    return LocalTensor<T>(npu_model::Lease({"AllocTensor", site}, queue_));
  }
  template <typename T>
  bool EnQue(const LocalTensor<T>& tensor, NPU_MODEL_SITE) {
    npu_model::Enqueue({"EnQue", site}, queue_, tensor.Erased().local);
    return true;
  }
  template <typename T>
  LocalTensor<T> DeQue(NPU_MODEL_SITE) {
    return LocalTensor<T>(npu_model::Dequeue({"DeQue", site}, queue_));
  }
  template <typename T>
  void FreeTensor(LocalTensor<T>& tensor, NPU_MODEL_SITE) {
    npu_model::Release({"FreeTensor", site}, queue_, tensor.Erased().local);
  }
  int32_t GetTensorCountInQue(NPU_MODEL_SITE) {
    return npu_model::QueueLength({"GetTensorCountInQue", site}, queue_);
  }
  bool HasTensorInQue(NPU_MODEL_SITE) { return GetTensorCountInQue(site) > 0; }
  bool VacantInQue(NPU_MODEL_SITE) { return GetTensorCountInQue(site) < depth; }

 private:
  friend class TPipe;
  int queue_ = -1;
};

template <TPosition position, int32_t depth, auto mask = 0>
class TQue
    : public TQueBind<position == TPosition::VECIN ? TPosition::GM : position,
                      position == TPosition::VECOUT ? TPosition::GM : position, depth, mask> {};

template <TPosition position = TPosition::VECCALC>
class TBuf {
 public:
  template <typename T>
  LocalTensor<T> Get(NPU_MODEL_SITE) {
    return LocalTensor<T>(npu_model::WholeBuffer({"Get", site}, queue_));
  }
  template <typename T>
  LocalTensor<T> Get(uint32_t size, NPU_MODEL_SITE) {
    return LocalTensor<T>(Part({"Get", site}, 0, size * sizeof(T)));
  }
  template <typename T>
  LocalTensor<T> GetWithOffset(uint32_t size, uint32_t byteOffset, NPU_MODEL_SITE) {
    npu_model::Call call{"GetWithOffset", site};
    npu_model::Require(call, byteOffset % 32 == 0, "the offset is not aligned to 32 bytes");
    return LocalTensor<T>(Part(call, byteOffset, size * sizeof(T)));
  }

 private:
  friend class TPipe;
  npu_model::Local Part(npu_model::Call call, uint64_t offset, uint64_t bytes) {
    return npu_model::Slice(call, npu_model::WholeBuffer(call, queue_), offset, bytes);
  }
  int queue_ = -1;
};

class TPipe {
 public:
  TPipe(NPU_MODEL_SITE) { npu_model::OpenPipe({"TPipe", site}, this); }
  TPipe(const TPipe&) = delete;
  ~TPipe() { Destroy(); }
  void Destroy() { npu_model::ClosePipe(this); }
  void Reset(NPU_MODEL_SITE) { npu_model::ResetPipe({"Reset", site}); }

  template <TPosition from, TPosition to, int32_t depth, auto mask>
  bool InitBuffer(TQueBind<from, to, depth, mask>& queue, uint8_t buffers, uint32_t bytes,
                  NPU_MODEL_SITE) {
    npu_model::InitQueue({"InitBuffer", site}, queue.queue_, from, to, depth, buffers, bytes);
    return true;
  }
  template <TPosition position>
  bool InitBuffer(TBuf<position>& buffer, uint32_t bytes, NPU_MODEL_SITE) {
    npu_model::InitQueue({"InitBuffer", site}, buffer.queue_, position, position, 0, 1, bytes);
    return true;
  }

  TEventID FetchEventID(HardEvent event, NPU_MODEL_SITE) {
    return static_cast<TEventID>(npu_model::TakeEvent({"FetchEventID", site}, event, false));
  }
  template <HardEvent event>
  TEventID FetchEventID(NPU_MODEL_SITE) {
    return FetchEventID(event, site);
  }
  template <HardEvent event>
  TEventID AllocEventID(NPU_MODEL_SITE) {
    return static_cast<TEventID>(npu_model::TakeEvent({"AllocEventID", site}, event, true));
  }
  template <HardEvent event>
  void ReleaseEventID(TEventID id, NPU_MODEL_SITE) {
    npu_model::ReleaseEvent({"ReleaseEventID", site}, event, id);
  }
};

template <pipe_t pipe>
void PipeBarrier(NPU_MODEL_SITE) {
  npu_model::Barrier({"PipeBarrier", site}, pipe);
}
template <HardEvent event>
void SetFlag(int32_t id, NPU_MODEL_SITE) {
  npu_model::RaiseFlag({"SetFlag", site}, event, id);
}
template <HardEvent event>
void WaitFlag(int32_t id, NPU_MODEL_SITE) {
  npu_model::AwaitFlag({"WaitFlag", site}, event, id);
}

}  // namespace AscendC

// Outside the namespace, as in CANN.
inline AscendC::TPipe* GetTPipePtr(NPU_MODEL_SITE) {
  return static_cast<AscendC::TPipe*>(npu_model::LivePipe({"GetTPipePtr", site}));
}
