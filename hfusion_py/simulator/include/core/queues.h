// TPipe's allocation of the unified buffer, and the life of a tensor in a queue.
#pragma once

#include "data_cache.h"
#include "local_memory.h"

namespace npu_model {

constexpr int kMostBuffers = 64, kMostQueueBuffers = 8;

inline void RequireTensorsFreed() {
  Core& core = current->core;
  for (const Buffer& buffer : core.buffers)
    if (core.queues[buffer.queue].depth > 0 && buffer.state != Buffer::Free)
      Doubt(buffer.taken, "the tensor is never given back with FreeTensor");
}

// EnQue and FreeTensor: the pipe `to` may have the buffer once `from` has drained.
inline void HandOver(Call call, Buffer& buffer, pipe_t from, pipe_t to) {
  Core& core = current->core;
  buffer.handover = Signal(from);
  if (current->is950) core.bufferLocks[buffer.lock] = buffer.handover;
  if (current->is950 || from == to || buffer.event >= 0) return;
  for (int id = 0, event = from * kPipes + to; id < kEventIds; ++id) {
    Flag& flag = core.flags[event][id];
    if (flag.reserved || flag.queued) continue;
    if (flag.raised)
      Doubt(call, "the queue takes the event id that is set by %s; hold it with AllocEventID",
            Describe(flag.call).c_str());
    flag.queued = true;
    buffer.event = event;
    buffer.eventId = id;
    return;
  }
}

// DeQue and AllocTensor: `pipe` waits for the handover.
inline void TakeOver(Buffer& buffer, pipe_t pipe) {
  Await(pipe, buffer.handover);
  if (buffer.event >= 0) current->core.flags[buffer.event][buffer.eventId].queued = false;
  buffer.event = -1;
}

// Waits as the next AllocTensor would, for each freed buffer in a range of UB. So only a queue's
// own producer waits: a later load is not ordered after the stores from a VECOUT queue.
inline void AwaitFreedBuffers(uint32_t start, uint32_t end) {
  Core& core = current->core;
  for (size_t i = core.firstLiveBuffer; i < core.buffers.size(); ++i) {
    Buffer& buffer = core.buffers[i];
    if (buffer.state == Buffer::Free && buffer.address >= start && buffer.address < end)
      TakeOver(buffer, core.queues[buffer.queue].producer);
  }
}

// What the constructor of a TPipe and its Reset have in common.
inline void StartPipe() {
  Core& core = current->core;
  RequireTensorsFreed();
  core.firstLiveBuffer = core.buffers.size();
  core.allocated = core.nextBufferLock = 0;
  core.atomic = Atomic::None;
  if (!current->is310p) core.mask = {};
  for (auto& flags : core.flags)
    for (Flag& flag : flags) flag.reserved = flag.queued = false;
}

NPU_MODEL_CORE void ResetPipe(Call call) {
  Core& core = current->core;
  if (current->is950) {
    // Stores wait for the vector unit by way of lock 0, which the next queue buffer then inherits.
    Await(PIPE_MTE3, core.bufferLocks[0]);
    Await(PIPE_MTE3, Signal(PIPE_V));
    core.bufferLocks[0] = Signal(PIPE_MTE3);
    for (pipe_t pipe : {PIPE_MTE2, PIPE_MTE3}) Barrier(call, pipe);
  } else {
    AwaitFreedBuffers(0, TotalBytes());
  }
  core.issuedAtReset = core.issued;
  StartPipe();
}

// On the 950 a pool's new buffers inherit the locks of its old ones. The model does not follow
// which inherits which, and takes that for a barrier.
NPU_MODEL_CORE void ResetPool(Call call, uint32_t start, uint32_t end) {
  if (current->is950) Barrier(call, PIPE_ALL);
  else AwaitFreedBuffers(start, end);
  current->core.issuedAtReset = current->core.issued;
}

NPU_MODEL_CORE void OpenPipe(Call call, void* pipe) {
  Require(call, !current->core.pipe, "another TPipe is alive");
  StartPipe();
  current->core.pipe = pipe;
}

// Unlike Reset, this is a barrier. It runs in a destructor, so it must not throw.
NPU_MODEL_CORE void ClosePipe(void* pipe) {
  Core& core = current->core;
  if (core.pipe != pipe) return;
  AwaitFreedBuffers(0, TotalBytes());
  Await(PIPE_S, core.issued);
  if (current->is310p) FlushCache();
  core.pipe = nullptr;
  core.firstLiveBuffer = core.buffers.size();
}

NPU_MODEL_CORE void* LivePipe(Call call) {
  Require(call, current->core.pipe, "no TPipe is alive");
  return current->core.pipe;
}

inline bool IsLive(int queue) {
  Core& core = current->core;
  return size_t(queue) < core.queues.size() &&
         size_t(core.queues[queue].firstBuffer) >= core.firstLiveBuffer;
}

inline Queue& QueueOf(Call call, int queue) {
  Require(call, IsLive(queue), "InitBuffer has not been called on this queue or buffer");
  return current->core.queues[queue];
}

inline void RequireWithinUb(Call call, uint64_t needed) {
  if (needed > UsableBytes())
    (needed > TotalBytes() ? Fail : Doubt)(
        call, "UB overflow: the buffers need %ld bytes, and %s has %u to use", long(needed),
        ChipName(), UsableBytes());
  current->exchange.ubBytes = std::max(current->exchange.ubBytes, needed);
}

// Newly allocated UB has no defined contents, but earlier accesses to it may still be in flight.
inline void MarkUnwritten(Call call, uint32_t address, uint32_t bytes) {
  Poison(address, bytes, OriginOf(call, "allocated it, and nothing has written it"));
}

NPU_MODEL_CORE uint32_t Reserve(Call call, uint32_t bytes) {
  LivePipe(call);
  uint32_t address = current->core.allocated;
  RequireWithinUb(call, address + RoundUp(bytes, kBlock));
  current->core.allocated += uint32_t(RoundUp(bytes, kBlock));
  return address;
}

NPU_MODEL_CORE Local PlaceTensor(Call call, uint64_t address, uint64_t bytes) {
  Core& core = current->core;
  RequireWithinUb(call, address + bytes);
  if (!std::exchange(core.placesTensors, true))
    MarkUnwritten(call, core.allocated, TotalBytes() - core.allocated);
  return {uint32_t(address),
          uint32_t(std::min<uint64_t>(RoundUp(bytes, kBlock), TotalBytes() - address)),
          Local::kStatic};
}

NPU_MODEL_CORE Local Unallocated(Call call) {
  uint32_t address = std::min(current->core.allocated, UsableBytes());
  return PlaceTensor(call, address, UsableBytes() - address);
}

inline void RequireRoom(Call call, const Queue& added) {
  Core& core = current->core;
  long total = long(core.buffers.size() - core.firstLiveBuffer) + added.buffers;
  if (total > kMostBuffers)
    Fail(call, "too many buffers: %ld, where a TPipe holds %d", total, kMostBuffers);
  int queued = added.buffers;
  for (size_t i = 0; i < core.queues.size(); ++i)
    if (IsLive(int(i)) && core.queues[i].depth > 0 && core.queues[i].position == added.position)
      queued += core.queues[i].buffers;
  if (added.depth > 0 && queued > kMostQueueBuffers)
    Doubt(call, "too many buffers: %d in the queues of one position, which has events for %d",
          queued, kMostQueueBuffers);
}

// The pipe that fills a queue's buffers, and the pipe that empties them.
inline std::pair<pipe_t, pipe_t> PipesOf(TPosition from, TPosition to) {
  auto on950 = [](TPosition end, TPosition other) {
    if (end == TPosition::GM) return other == TPosition::VECIN ? PIPE_MTE2 : PIPE_MTE3;
    if (end == TPosition::VECCALC || other == TPosition::GM) return PIPE_V;
    return end == TPosition::VECIN ? PIPE_MTE2 : PIPE_MTE3;
  };
  if (current->is950) return {on950(from, to), on950(to, from)};
  if (from == TPosition::GM) return {PIPE_MTE2, PIPE_V};
  if (to == TPosition::GM) return {PIPE_V, PIPE_MTE3};
  if (from == to) return {PIPE_V, PIPE_V};
  return {PIPE_MTE2, PIPE_MTE3};  // Whichever two positions in UB they are.
}

NPU_MODEL_CORE void InitQueue(Call call, int& queue, TPosition from, TPosition to, int depth,
                              int buffers, uint32_t bytes, int64_t address) {
  Core& core = current->core;
  LivePipe(call);
  if (address < 0 && IsLive(queue)) Doubt(call, "this queue or buffer has its memory already");
  if (buffers <= 0 || bytes == 0)
    (buffers > 0 ? Doubt : Fail)(call, "the number of buffers and their size must be positive");
  auto [producer, consumer] = PipesOf(from, to);
  TPosition position = from == TPosition::GM ? to : from;
  Queue added{position, producer, consumer, depth, int(core.buffers.size()), buffers};
  Require(call, added.position != TPosition::GM, "a buffer cannot be at position GM");
  uint64_t each = RoundUp(bytes, kBlock);
  RequireWithinUb(call, (address < 0 ? core.allocated : address) + each * buffers);
  if (address < 0) {
    RequireRoom(call, added);
    address = Reserve(call, uint32_t(each * buffers));
  }
  MarkUnwritten(call, uint32_t(address), uint32_t(each * buffers));
  queue = int(core.queues.size());
  core.queues.push_back(added);
  for (int i = 0; i < buffers; ++i, address += each) {
    Buffer buffer{Buffer::Free, queue, uint32_t(address), uint32_t(each), 0, {}, call};
    if (current->is950 && depth > 0)
      buffer.handover = core.bufferLocks[buffer.lock = core.nextBufferLock++];
    core.buffers.push_back(buffer);
  }
}

inline Local ViewOf(int index) {
  const Buffer& buffer = current->core.buffers[index];
  return {buffer.address, buffer.bytes, index, buffer.lease};
}

NPU_MODEL_CORE Local WholeBuffer(Call call, int queue) {
  return ViewOf(QueueOf(call, queue).firstBuffer);
}
NPU_MODEL_CORE int QueueLength(Call call, int queue) {
  return int(QueueOf(call, queue).waiting.size());
}

NPU_MODEL_CORE Local Lease(Call call, int id) {
  Queue& queue = QueueOf(call, id);
  for (int tried = 0; tried < queue.buffers; ++tried) {
    int index = queue.firstBuffer + queue.next;
    queue.next = (queue.next + 1) % queue.buffers;
    Buffer& buffer = current->core.buffers[index];
    if (buffer.state != Buffer::Free) continue;
    buffer.state = Buffer::Held;
    buffer.taken = call;
    TakeOver(buffer, queue.producer);
    MarkUnwritten(call, buffer.address, buffer.bytes);
    return ViewOf(index);
  }
  Fail(call, "all %d buffers of the queue are in use", queue.buffers);
}

inline Buffer& OwnBuffer(Call call, int queue, Local local) {
  RequireLive(call, local);
  Require(call, local.buffer >= 0 && current->core.buffers[local.buffer].queue == queue,
          "the tensor does not come from this queue");
  return current->core.buffers[local.buffer];
}

NPU_MODEL_CORE void Enqueue(Call call, int id, Local local, pipe_t producer, pipe_t consumer) {
  Queue& queue = QueueOf(call, id);
  Buffer& buffer = OwnBuffer(call, id, local);
  if (int(queue.waiting.size()) >= queue.depth)
    Doubt(call, "the queue is full: its depth is %d", queue.depth);
  buffer.state = Buffer::Queued;
  if (producer == PIPE_ALL) producer = queue.producer, consumer = queue.consumer;
  HandOver(call, buffer, producer, consumer);
  queue.waiting.push_back(local.buffer);
}

NPU_MODEL_CORE Local Dequeue(Call call, int id, pipe_t consumer) {
  Queue& queue = QueueOf(call, id);
  Require(call, !queue.waiting.empty(), "the queue is empty");
  int index = queue.waiting.front();
  queue.waiting.erase(queue.waiting.begin());
  current->core.buffers[index].state = Buffer::Held;
  TakeOver(current->core.buffers[index], consumer == PIPE_ALL ? queue.consumer : consumer);
  return ViewOf(index);
}

NPU_MODEL_CORE void Release(Call call, int id, Local local) {
  Queue& queue = QueueOf(call, id);
  Buffer& buffer = OwnBuffer(call, id, local);
  buffer.state = Buffer::Free;
  HandOver(call, buffer, queue.consumer, queue.producer);
  ++buffer.lease;
}

NPU_MODEL_CORE void FreeEvents(Call call, int id) {
  Queue& queue = QueueOf(call, id);
  for (int i = 0; i < queue.buffers; ++i)
    if (Buffer& buffer = current->core.buffers[queue.firstBuffer + i]; buffer.state == Buffer::Free)
      TakeOver(buffer, queue.producer);
}

}  // namespace npu_model
