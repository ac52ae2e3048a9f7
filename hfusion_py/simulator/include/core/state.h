// The state of the modelled chip during one call from the host, and how faults are reported.
#pragma once

#if __has_include(<execinfo.h>)
#include <execinfo.h>
#endif

#include <array>
#include <cstdarg>
#include <cstdio>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "numbers.h"
#include "trace.h"

namespace npu_model {

constexpr uint32_t kBlock = 32, kRepeat = 256;
constexpr uint8_t kGarbage = 0xCD;
constexpr int kEventKinds = kPipes * kPipes, kEventIds = 8;

// The call that left some bits undefined, for the message if they escape.
struct Origin {
  Call call;
  const char* reason;
};

// One id of one HardEvent.
struct Flag {
  bool raised;    // By SetFlag, and not yet waited for.
  bool reserved;  // By AllocEventID.
  bool issued;    // The TPipe has handed this id out.
  bool queued;    // A queue is using it for one of its buffers.
  Ticks complete;
  Call call;
};

struct Buffer {
  enum State { Free, Held, Queued } state;
  int queue;
  uint32_t address, bytes, lease;
  Ticks handover;  // What is complete when the next DeQue or AllocTensor of it returns.
  Call taken;
  int event = -1, eventId = 0;  // A2 and the 310P: the flag that carries `handover`, if any.
  int lock = -1;                // The 950: the buffer lock that carries it.
};

struct Queue {
  TPosition position;
  pipe_t producer, consumer;
  int depth, firstBuffer, buffers;
  int next = 0;
  std::vector<int> waiting = {};
};

struct MaskRegister {
  bool counts = false;
  std::array<uint64_t, 2> bits = {~uint64_t{0}, ~uint64_t{0}};
};

// One element. `unknown` is a mask of its undefined bits, and `origin` says why they are.
struct Lane {
  uint64_t bits, unknown;
  uint16_t origin;
};
using Lanes = std::vector<Lane>;

// For each core, how many operations of each of its pipes are known to be complete.
using Progress = std::vector<Ticks>;

// The other cores' progress, as learnt from one wait. Only operations that are ordered after that
// wait, which took the scalar pipe's `tick`, may rely on it.
struct Acquired {
  uint64_t tick;
  Progress progress;
};

// When a line of global memory entered the scalar unit's data cache.
struct CacheFill {
  uint64_t tick;
  Ticks after;  // What was complete by then.
};

// A cache line that SetValue has changed, and that has not been written back.
struct DirtyLine {
  Call call;
  int64_t core;
  uint64_t bytes;  // A bit for each byte that was written.
};

// One vector core, from the start of the kernel to its end.
struct Core {
  int64_t index = -1;
  int mark = 0;
  void* pipe = nullptr;
  uint32_t allocated = 0;
  size_t firstLiveBuffer = 0;
  std::vector<Buffer> buffers;
  std::vector<Queue> queues;
  Ticks issued{};
  std::array<Ticks, kPipes> complete{};  // Each pipe's vector clock.
  Ticks issuedAtReset{};
  Flag flags[kEventKinds][kEventIds]{};
  // Shipped kernels set a flag twice, and then wait for it twice. These are the later settings.
  std::multimap<std::pair<HardEvent, int>, Ticks> raisedAgain;
  Atomic atomic = Atomic::None;
  Type atomicType = Type::F32;
  Call atomicCall{};
  bool floatsSaturate = true, castsSaturate = true;
  std::map<uint8_t*, CacheFill> cachedLines;
  MaskRegister mask;
  Lanes comparison;
  std::map<Register, Lane> registers = {{Register::Control, {uint64_t{1} << 60, 0, 0}}};
  std::array<uint16_t, 4> merged{};
  std::map<int, Ticks> mutexes;
  uint32_t mutexesHeld = 0;
  bool placesTensors = false;
  std::map<int, Ticks> bufferLocks;  // The 950's, with what their last release waited for.
  int nextBufferLock = 0;
  std::vector<Acquired> acquired;  // Each entry includes those before it.
  std::map<int64_t, size_t> postsTaken;
  uint64_t polls = 0;
};

struct UnifiedBuffer {
  struct History {
    Ticks read, written;
    uint64_t readBefore;  // The tick of the last vector read but one.
  };
  std::vector<uint8_t> data, unknown;  // A set bit of `unknown` marks a bit with no defined value.
  std::vector<uint16_t> origin;
  std::vector<History> blocks;

  void Allocate(uint32_t bytes) {
    data.resize(bytes);
    unknown.resize(bytes);
    origin.resize(bytes);
    blocks.resize(bytes / kBlock);
  }
};

struct GlobalAccess {
  Call call;
  uint64_t launch;
  int64_t core;
  pipe_t pipe;
  uint64_t tick;
  Ticks after;  // What its core had completed when it began.
  bool atomic, cached, polls, followsPlainStore;
};

struct Region {
  std::string name;
  uint8_t* data;
  uint64_t bytes;
  Role role;
  std::vector<uint32_t> writer = {}, reader = {};  // Each byte's last: an index into `accesses`.
  std::vector<uint64_t> owned = {};
  uint64_t slack = 0;  // The padding at its end, as aclrtMalloc adds it.
  bool slackWritten = false;
  bool tracked = true;  // Checked for races and initialisation, at a cost of 8 bytes per byte.
};

struct Fault {
  Site site;
  std::string message;
  std::vector<void*> frames = {};  // The call stack, if the call has no source line.
};

constexpr int kMostFrames = 32;
inline int CallStack([[maybe_unused]] void** frames) {
#if __has_include(<execinfo.h>)
  return backtrace(frames, kMostFrames);
#else
  return 0;
#endif
}

class Turns;

struct Machine {
  Machine(int arch, Exchange& passed)
      : is950(arch == 3510), is310p(arch == 2002), exchange(passed) {}
  bool is950, is310p;
  Exchange& exchange;
  LaunchSettings settings = {};
  int64_t cores = 0;
  Core core = {};
  UnifiedBuffer ub = {};
  std::vector<Origin> origins = {};
  std::vector<Region> regions = {};
  std::vector<GlobalAccess> accesses = {GlobalAccess{}};
  std::map<uint8_t*, GlobalAccess> lineWriters = {};  // The launch's last SetValue in each line.
  std::map<uint8_t*, DirtyLine> dirtyLines = {};
  Trace trace = {};
  Turns* turns = nullptr;
  bool hostsProgram = false;
  std::optional<uint64_t> keyTested = {};
  bool ratioOverridden = false;
  // In strict mode a Doubt stops the kernel. Otherwise it is a warning, once for each site.
  bool strict = true;
  std::map<std::tuple<const char*, int, const char*>, size_t> doubted = {};
  std::vector<Fault> warnings = {};
};

inline thread_local Machine* current = nullptr;

inline uint32_t UsableBytes() { return (current->is950 || current->is310p ? 248 : 184) * 1024; }
// Includes the top 8 KiB, which Select and some other calls use as scratch space.
inline uint32_t TotalBytes() { return UsableBytes() + 8 * 1024; }
inline const char* ChipName() {
  return current->is950 ? "the 950" : current->is310p ? "the 310P" : "A2/A3";
}

// What is complete once `pipe` has drained.
inline Ticks Signal(pipe_t pipe) {
  Ticks ticks = current->core.complete[pipe];
  ticks[pipe] = current->core.issued[pipe];
  return ticks;
}

inline bool IsCall(Call call, const char* name) { return std::strcmp(call.name, name) == 0; }

inline const char* FileOf(Site site) {
  return !site.file ? "" : site.file + (std::strncmp(site.file, "./", 2) ? 0 : 2);
}

inline std::string Describe(Call call) {
  if (!call.site.file) return call.name;
  return std::string(call.name) + " at " + FileOf(call.site) + ":" + std::to_string(call.site.line);
}

inline Fault FaultAt(Call call, const char* format, va_list arguments) {
  char text[768];
  std::vsnprintf(text, sizeof(text), format, arguments);
  // For a user's program, Python prints the source line, so the message leaves it out.
  std::string place = current->hostsProgram ? call.name : Describe(call);
  if (current->core.index >= 0) place += " on core " + std::to_string(current->core.index);
  std::vector<void*> frames(kMostFrames);
  frames.resize(current->hostsProgram && !call.site.file ? CallStack(frames.data()) : 0);
  return {call.site, place + ": " + text, frames};
}

// Stops the kernel. `format` is printf's.
[[noreturn]] __attribute__((format(printf, 2, 3), cold)) inline void Fail(Call call,
                                                                          const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  Fault fault = FaultAt(call, format, arguments);
  va_end(arguments);
  throw fault;
}

// Reports behaviour that the vendor does not promise, but that shipped kernels rely on.
__attribute__((format(printf, 2, 3), cold)) inline void Doubt(Call call, const char* format, ...) {
  if (!current->strict && current->doubted[{call.site.file, call.site.line, format}]++) return;
  va_list arguments;
  va_start(arguments, format);
  Fault fault = FaultAt(call, format, arguments);
  va_end(arguments);
  if (current->strict) throw fault;
  current->warnings.push_back(fault);
}

NPU_MODEL_CORE void Require(Call call, bool holds, const char* otherwise) {
  if (!holds) Fail(call, "%s", otherwise);
}

NPU_MODEL_CORE void Advise(Call call, bool holds, const char* otherwise) {
  if (!holds) Doubt(call, "%s", otherwise);
}

inline void RequireType(Call call, Type type, Types onA2, Types addedBy950 = 0,
                        Types lackedBy310P = kBF16) {
  Types types = current->is950 ? onA2 | addedBy950 : current->is310p ? onA2 & ~lackedBy310P : onA2;
  if (!types) Fail(call, onA2 ? "the 310P lacks this call" : "only the 950 has this call");
  if (!Has(types, type)) Fail(call, "%s does not support %s here", ChipName(), NameOf(type));
}

inline uint16_t OriginOf(Call call, const char* reason) {
  std::vector<Origin>& origins = current->origins;
  for (size_t i = origins.size(); i-- > 0;) {
    const Origin& known = origins[i];
    if (known.reason == reason && known.call.name == call.name &&
        known.call.site.line == call.site.line && known.call.site.file == call.site.file)
      return uint16_t(i);
  }
  origins.push_back({call, reason});
  return uint16_t(origins.size() - 1);
}

inline std::string Explain(uint16_t origin) {
  return Describe(current->origins[origin].call) + " " + current->origins[origin].reason;
}

// Rounds a result to its type. 16-bit floats saturate unless the kernel has turned that off.
inline uint64_t FloatResult(double value, Type type, RoundMode mode = RoundMode::CAST_RINT) {
  uint64_t bits = FromReal(value, type, mode);
  return type != Type::F32 && current->core.floatsSaturate ? Saturated(bits, type) : bits;
}

inline uint64_t Combine(ReduceType kind, uint64_t a, uint64_t b, Type type) {
  if (IsFloat(type)) {
    double x = ToReal(a, type), y = ToReal(b, type);
    return FloatResult(kind == ReduceType::SUM   ? x + y
                       : kind == ReduceType::MAX ? Larger(x, y)
                                                 : Smaller(x, y),
                       type);
  }
  if (kind == ReduceType::SUM) return (a + b) & AllBits(type);
  return IntegerLess(ToInteger(a, type), ToInteger(b, type), type) == (kind == ReduceType::MAX) ? b
                                                                                                : a;
}

}  // namespace npu_model
