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

namespace npu_model {

// The base of TQue and TBuf. A TBuf is a queue of depth 0.
template <TPosition from, TPosition to, int depth>
class Allocation {
 public:
  // Not part of Ascend C. With no address, it takes the TPipe's next free UB.
  void Place(Call call, int buffers, uint32_t bytes, int64_t address = -1) {
    InitQueue(call, queue_, from, to, depth, buffers, bytes, address);
  }

  void InitStartBufHandle(void*, uint8_t buffers, uint32_t) { buffers_ = buffers; }
  void InitBufHandle(void*, uint32_t index, void*, uint32_t address, uint32_t bytes,
                     NPU_MODEL_SITE) {
    if (index == 0) Place({"InitBufHandle", site}, buffers_, bytes, address);
  }

 protected:
  int queue_ = -1, buffers_ = 0;
};

// A range of UB that a TBufPool hands out.
struct Pool {
  uint32_t start = 0, next = 0, end = 0;

  bool Cover(uint32_t address, uint32_t bytes) {
    start = next = address;
    end = address + (bytes + 31) / 32 * 32;
    return true;
  }
  bool Share(const Pool& other, uint32_t bytes, Site site) {
    Require({"InitBufPool", site}, bytes <= other.end - other.start,
            "the pool is larger than the one that it shares");
    return Cover(other.start, bytes);
  }
  uint32_t Take(Call call, uint32_t bytes) {
    Require(call, bytes <= end - next, "the pool has too little room left");
    uint32_t address = next;
    next += (bytes + 31) / 32 * 32;
    return address;
  }
  void Reset(NPU_MODEL_SITE) {
    ResetPool({"Reset", site}, start, end);
    next = start;
  }
};

}  // namespace npu_model

namespace AscendC {

using QuePosition = TPosition;
using TEventID = int8_t;

template <TPosition from, TPosition to, int32_t depth, auto mask = 0>
class TQueBind : public npu_model::Allocation<from, to, depth ? depth : 64> {
  using npu_model::Allocation<from, to, depth ? depth : 64>::queue_;

 public:
  // A queue of depth 0 works in place, on the tensor that it is given.
  template <typename T>
  void AllocTensor(LocalTensor<T>& tensor, NPU_MODEL_SITE) {
    tensor = AllocTensor<T>(site);
  }
  template <typename T>
  void DeQue(LocalTensor<T>& tensor, NPU_MODEL_SITE) {
    tensor = DeQue<T>(site);
  }
  void FreeAllEvent(NPU_MODEL_SITE) { npu_model::FreeEvents({"FreeAllEvent", site}, queue_); }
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
  // These name one leg of the tensor's way: a load, a vector call or a store comes before or after.
  template <TPosition src, TPosition dst, typename T>
  bool EnQue(const LocalTensor<T>& tensor, NPU_MODEL_SITE) {
    npu_model::Enqueue({"EnQue", site}, queue_, tensor.Erased().local,
                       src == TPosition::GM ? PIPE_MTE2 : PIPE_V,
                       dst == TPosition::GM ? PIPE_MTE3 : PIPE_V);
    return true;
  }
  template <TPosition src, TPosition dst, typename T>
  LocalTensor<T> DeQue(NPU_MODEL_SITE) {
    return LocalTensor<T>(
        npu_model::Dequeue({"DeQue", site}, queue_, dst == TPosition::GM ? PIPE_MTE3 : PIPE_V));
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
};

template <TPosition position, int32_t depth, auto mask = 0>
class TQue
    : public TQueBind<position == TPosition::VECIN ? TPosition::GM : position,
                      position == TPosition::VECOUT ? TPosition::GM : position, depth, mask> {};

template <TPosition position = TPosition::VECCALC>
class TBuf : public npu_model::Allocation<position, position, 0> {
  using npu_model::Allocation<position, position, 0>::queue_;

 public:
  template <typename T>
  LocalTensor<T> Get(NPU_MODEL_SITE) {
    return LocalTensor<T>(npu_model::WholeBuffer({"Get", site}, queue_));
  }
  template <typename T>
  LocalTensor<T> Get(uint32_t size, NPU_MODEL_SITE) {
    return LocalTensor<T>(Part({"Get", site}, 0, size * sizeof(T)));
  }
  // It has a queue's calls too, but they order nothing.
  template <typename T>
  LocalTensor<T> AllocTensor(NPU_MODEL_SITE) {
    return Get<T>(site);
  }
  template <typename T>
  LocalTensor<T> DeQue(NPU_MODEL_SITE) {
    return Get<T>(site);
  }
  template <typename T>
  void EnQue(const LocalTensor<T>&) {}
  template <typename T>
  void FreeTensor(LocalTensor<T>&) {}
  template <typename T>
  LocalTensor<T> GetWithOffset(uint32_t size, uint32_t byteOffset, NPU_MODEL_SITE) {
    npu_model::Call call{"GetWithOffset", site};
    npu_model::Require(call, byteOffset % 32 == 0, "the offset is not aligned to 32 bytes");
    return LocalTensor<T>(Part(call, byteOffset, size * sizeof(T)));
  }

 private:
  npu_model::Local Part(npu_model::Call call, uint64_t offset, uint64_t bytes) {
    return npu_model::Slice(call, npu_model::WholeBuffer(call, queue_), offset, bytes);
  }
};

class TPipe {
 public:
  TPipe(NPU_MODEL_SITE) { npu_model::OpenPipe({"TPipe", site}, this); }
  TPipe(const TPipe&) = delete;
  ~TPipe() { Destroy(); }
  void Init(NPU_MODEL_SITE) { Destroy(), npu_model::OpenPipe({"Init", site}, this); }
  void Destroy() { npu_model::ClosePipe(this); }
  void Reset(NPU_MODEL_SITE) { npu_model::ResetPipe({"Reset", site}); }

  template <TPosition from, TPosition to, int32_t depth, auto mask>
  bool InitBuffer(TQueBind<from, to, depth, mask>& queue, uint8_t buffers, uint32_t bytes,
                  NPU_MODEL_SITE) {
    queue.Place({"InitBuffer", site}, buffers, bytes);
    return true;
  }
  template <TPosition position>
  bool InitBuffer(TBuf<position>& buffer, uint32_t bytes, NPU_MODEL_SITE) {
    buffer.Place({"InitBuffer", site}, 1, bytes);
    return true;
  }
  bool InitBufPool(npu_model::Pool& pool, uint32_t bytes, NPU_MODEL_SITE) {
    return pool.Cover(npu_model::Reserve({"InitBufPool", site}, bytes), bytes);
  }
  bool InitBufPool(npu_model::Pool& pool, uint32_t bytes, npu_model::Pool& shared, NPU_MODEL_SITE) {
    return pool.Share(shared, bytes, site);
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
