// Runs the cores of a launch one at a time. A core runs to its end unless it must wait for another;
// it then keeps its thread, and a new thread takes up the cores that have not started.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "queues.h"

namespace npu_model {

inline void RequireCoreTidy() {
  Core& core = current->core;
  if (core.atomic != Atomic::None)
    Doubt(core.atomicCall, "atomic mode is left on; end it with DisableDmaAtomic");
  RequireCacheClean();
  RequireFlagsClear();
  RequireTensorsFreed();
}

class Turns {
 public:
  Turns(void (*kernel)(void*), void* closure) : kernel_(kernel), closure_(closure) {}

  void Run() {
    Work();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return workers_ == 0; });
    for (std::thread& thread : threads_) thread.join();
    if (failure_) std::rethrow_exception(failure_);
  }

  bool OthersLeft() const { return started_ < current->cores || !parked_.empty(); }
  // Whether every other core has had a turn, and found that it must still wait.
  bool Stall() { return started_ == current->cores && ++stalls_ > parked_.size() + 1; }
  void Advance() { stalls_ = 0; }

  void Yield() {
    Core core = std::exchange(current->core, {});
    UnifiedBuffer ub = std::exchange(current->ub, {});
    std::unique_lock lock(mutex_);
    if (started_ < current->cores) {
      threads_.emplace_back([this, machine = current] {
        {
          std::lock_guard parked(mutex_);
        }  // The core before this one has stopped.
        current = machine;
        Work();
      });
      ++workers_;
      turn_ = -1;
      parked_.push_back(core.index);
    } else {
      parked_.push_back(core.index);
      PassOn();
    }
    changed_.wait(lock, [&] { return turn_ == core.index; });
    current->core = std::move(core);
    current->ub = std::move(ub);
    if (failure_) throw Fault{};
  }

  std::map<int64_t, std::vector<Progress>> posts;  // By channel.

 private:
  void Work() {
    try {
      while (started_ < current->cores && !failure_) {
        current->ub.Allocate(TotalBytes());
        std::fill(current->ub.blocks.begin(), current->ub.blocks.end(), UnifiedBuffer::History{});
        current->core.index = started_++;
        kernel_(closure_);
        RequireCoreTidy();
        current->core = {};
        Advance();
      }
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
    std::unique_lock lock(mutex_);
    --workers_;
    PassOn();
  }

  void PassOn() {
    if (!parked_.empty()) {
      turn_ = parked_.front();
      parked_.pop_front();
    }
    changed_.notify_all();
  }

  void (*kernel_)(void*);
  void* closure_;
  int64_t started_ = 0, turn_ = -1, workers_ = 1;
  size_t stalls_ = 0;
  std::deque<int64_t> parked_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::exception_ptr failure_;
};

// Tells other cores that `pipe` has drained. The other pipes' work may still be in flight.
NPU_MODEL_CORE void Post(Call call, int64_t channel, pipe_t pipe) {
  if (pipe == PIPE_ALL) Barrier(call, pipe);
  Ticks complete = Signal(pipe == PIPE_ALL ? PIPE_S : pipe);
  Progress progress = AcquiredBy(complete);
  progress.resize(current->cores);
  complete[PIPE_S] = current->core.issued[PIPE_S];  // The scalar unit issued the post itself.
  progress[current->core.index] = complete;
  current->turns->posts[channel].push_back(progress);
  current->turns->Advance();
}

// Holds `pipe` back until `count` more posts have arrived.
NPU_MODEL_CORE void AwaitPosts(Call call, int64_t channel, int64_t count, pipe_t pipe) {
  if (pipe == PIPE_ALL) Barrier(call, pipe);
  Turns& turns = *current->turns;
  const std::vector<Progress>& posts = turns.posts[channel];
  size_t first = current->core.postsTaken[channel];
  while (posts.size() < first + count) {
    Require(call, !turns.Stall(), "it waits for a core that never arrives, so the chip would hang");
    turns.Yield();
  }
  turns.Advance();
  current->core.postsTaken[channel] += count;
  Progress& progress = Acquire(pipe == PIPE_ALL ? PIPE_S : pipe);
  for (size_t post = first; post < first + count; ++post)
    for (int64_t other = 0; other < current->cores; ++other)
      Merge(progress[other], posts[post][other]);
}

NPU_MODEL_CORE void MeetCores(Call call, int64_t count) {
  int most = current->is950 ? 72 : current->is310p ? 8 : 48;
  if (count > most)
    Fail(call, "%ld cores cannot meet: %s runs %d at once", long(count), ChipName(), most);
  Post(call, kAllCores);
  if (count == current->cores) ChargeMeeting(call);
  AwaitPosts(call, kAllCores, count);
}

// A core that keeps looking at global memory may be waiting for one that has not run yet.
NPU_MODEL_CORE void Poll() {
  if (++current->core.polls % 1024 || !current->turns->OthersLeft()) return;
  current->turns->Advance();
  current->turns->Yield();
}

NPU_MODEL_CORE void CleanCache(Call call, Global global, bool everything) {
  if (everything) FlushCache();
  else FlushLine(Locate(call, global, 1, false).Line());
  Poll();
}

}  // namespace npu_model
