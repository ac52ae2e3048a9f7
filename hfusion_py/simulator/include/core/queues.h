// TPipe's allocation of the unified buffer, and the life of a tensor in a queue.
#pragma once

#include "local_memory.h"

namespace npu_model {

constexpr int kMostBuffers = 64, kMostQueueBuffers = 8;

inline void RequireTensorsFreed() {
  Core& core = current->core;
  for (const Buffer& buffer : core.buffers)
    if (core.queues[buffer.queue].depth > 0 && buffer.state != Buffer::Free)
      Doubt(buffer.taken, "the tensor is never given back with FreeTensor");
}

NPU_MODEL_CORE void ResetPipe(Call call) {
  RequireTensorsFreed();
  Barrier(call, PIPE_ALL);
  current->core.firstLiveBuffer = current->core.buffers.size();
  current->core.allocated = 0;
}

NPU_MODEL_CORE void OpenPipe(Call call, void* pipe) {
  Require(call, !current->core.pipe, "another TPipe is alive");
  ResetPipe(call);
  current->core.pipe = pipe;
}

// Runs in a destructor, so it leaves the checks to the end of the kernel.
NPU_MODEL_CORE void ClosePipe(void* pipe) {
  Core& core = current->core;
  if (core.pipe != pipe) return;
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

inline void Forget(Call call, uint32_t address, uint32_t bytes) {
  Poison(address, bytes, OriginOf(call, "allocated it, and nothing has written it"));
  std::fill_n(current->ub.blocks.data() + address / kBlock, bytes / kBlock,
              UnifiedBuffer::History{});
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
    Forget(call, core.allocated, TotalBytes() - core.allocated);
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

NPU_MODEL_CORE void InitQueue(Call call, int& queue, TPosition from, TPosition to, int depth,
                              int buffers, uint32_t bytes, int64_t address) {
  Core& core = current->core;
  LivePipe(call);
  if (address < 0 && IsLive(queue)) Doubt(call, "this queue or buffer has its memory already");
  if (buffers <= 0 || bytes == 0)
    (buffers > 0 ? Doubt : Fail)(call, "the number of buffers and their size must be positive");
  bool loads = from == TPosition::GM || from == TPosition::VECIN;
  bool stores = to == TPosition::GM || to == TPosition::VECOUT;
  Queue added{from == TPosition::GM ? to : from, loads ? PIPE_MTE2 : PIPE_V,
              stores ? PIPE_MTE3 : PIPE_V,       depth,
              int(core.buffers.size()),          buffers};
  Require(call, added.position != TPosition::GM, "a buffer cannot be at position GM");
  uint64_t each = RoundUp(bytes, kBlock);
  RequireWithinUb(call, (address < 0 ? core.allocated : address) + each * buffers);
  if (address < 0) {
    RequireRoom(call, added);
    address = Reserve(call, uint32_t(each * buffers));
  }
  Forget(call, uint32_t(address), uint32_t(each * buffers));
  queue = int(core.queues.size());
  core.queues.push_back(added);
  for (int i = 0; i < buffers; ++i, address += each)
    core.buffers.push_back({Buffer::Free, queue, uint32_t(address), uint32_t(each), 0, {}, call});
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
    Await(queue.producer, buffer.handover);
    Poison(buffer.address, buffer.bytes,
           OriginOf(call, "allocated it, and nothing has written it"));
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

NPU_MODEL_CORE void Enqueue(Call call, int id, Local local) {
  Queue& queue = QueueOf(call, id);
  Buffer& buffer = OwnBuffer(call, id, local);
  if (int(queue.waiting.size()) >= queue.depth)
    Doubt(call, "the queue is full: its depth is %d", queue.depth);
  buffer.state = Buffer::Queued;
  buffer.handover = Signal(queue.producer);
  queue.waiting.push_back(local.buffer);
}

NPU_MODEL_CORE Local Dequeue(Call call, int id) {
  Queue& queue = QueueOf(call, id);
  Require(call, !queue.waiting.empty(), "the queue is empty");
  int index = queue.waiting.front();
  queue.waiting.erase(queue.waiting.begin());
  current->core.buffers[index].state = Buffer::Held;
  Await(queue.consumer, current->core.buffers[index].handover);
  return ViewOf(index);
}

NPU_MODEL_CORE void Release(Call call, int id, Local local) {
  Queue& queue = QueueOf(call, id);
  Buffer& buffer = OwnBuffer(call, id, local);
  buffer.state = Buffer::Free;
  buffer.handover = Signal(queue.consumer);
  ++buffer.lease;
}

}  // namespace npu_model
