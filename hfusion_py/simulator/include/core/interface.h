// All that a kernel's translation unit sees of the core. It includes no C++ library header,
// because those would take longer to compile than the kernel does.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define NPU_MODEL_EXPORT __attribute__((visibility("default")))
#ifdef NPU_MODEL_SEPARATE_CORE
#define NPU_MODEL_CORE NPU_MODEL_EXPORT
#else
#define NPU_MODEL_CORE inline
#endif

// A defaulted last parameter of every API call, which records the caller's file and line.
#define NPU_MODEL_SITE ::npu_model::Site site = ::npu_model::Site::Here()

namespace AscendC {

enum class TPosition { GM, VECIN, VECOUT, VECCALC, MAX, LCM = VECCALC };
enum class RoundMode {
  CAST_NONE,
  CAST_RINT,
  CAST_FLOOR,
  CAST_CEIL,
  CAST_ROUND,
  CAST_TRUNC,
  CAST_ODD
};
enum class CMPMODE { LT, GT, EQ, LE, GE, NE };
enum class SELMODE { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class ReduceType { SUM, MAX, MIN };
enum class ReduceOrder { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
enum class SaturationMode { FLOAT, CAST };

// Each value is 4 * (the pipe that sets the flag) + (the pipe that waits for it).
// clang-format off
enum class HardEvent {
  S_V = 1, S_MTE2, S_MTE3,
  V_S, V_V, V_MTE2, V_MTE3,
  MTE2_S, MTE2_V, MTE2_MTE2, MTE2_MTE3,
  MTE3_S, MTE3_V, MTE3_MTE2, MTE3_MTE3,
};
// clang-format on

}  // namespace AscendC

enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_ALL };

namespace npu_model {

using AscendC::CMPMODE;
using AscendC::HardEvent;
using AscendC::ReduceOrder;
using AscendC::ReduceType;
using AscendC::RoundMode;
using AscendC::SaturationMode;
using AscendC::SELMODE;
using AscendC::TPosition;

enum class Type : uint8_t { I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64, Bool, I4 };

struct Site {
  const char* file;
  int line;
  static Site Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

struct Call {
  const char* name;
  Site site;
};

// A range of the unified buffer (UB). `lease` tells one AllocTensor of a buffer from the next.
struct Local {
  static constexpr int32_t kStatic = -2;  // A tensor at an address that the kernel chose.
  uint32_t address = 0, bytes = 0;
  int32_t buffer = -1;
  uint32_t lease = 0;
};

// A place in global memory: `offset` bytes into what SetGlobalBuffer was given.
struct Global {
  static constexpr uint64_t kUnsized = ~uint64_t{0};
  uint8_t* base = nullptr;
  uint64_t offset = 0, bytes = kUnsized;
  bool bypassesL2 = false;
};

struct Operand {
  enum Kind : uint8_t { Absent, Tensor, Scalar } kind = Absent;
  Type type = Type::U8;
  Local local;
  uint64_t bits = 0;
  uint32_t blockStride = 1, repeatStride = 8;
};

// The lanes that a call works on: the first `count`, or those of a mask in each of `repeats`.
struct Extent {
  enum Form : uint8_t { Count, LeadingMask, BitMask, Register } form;
  int64_t count;
  int64_t repeats = 1;
  const uint64_t* bits = nullptr;
};

// What a config argument asks for; only the 950 has them.
struct Config {
  bool given = false;
  bool precise = false;  // Keeps subnormals, or takes the full range, or works in higher precision.
  bool floatOnly = false;
};

// The rows of a DMA. Gaps run from the end of one row to the start of the next, in bytes.
struct Transfer {
  int64_t rows, rowBytes, srcGap = 0, dstGap = 0;
  bool byteGranular = false, pads = false;
  uint32_t leftPadding = 0, rightPadding = 0;
  uint64_t paddingBits = 0;
};

struct BlockTranspose {
  bool dstHighHalf, srcHighHalf;
  uint32_t repeats, dstRepeatStride, srcRepeatStride;
};

enum class Atomic : uint8_t { None, Add, Max, Min, Exchange, CompareAndSwap };
enum class Register : uint8_t { DeqScale, Padding, Sum, Extremum, ExtremumIndex, Kept, Control };
enum class Role : uint8_t { Input, InOut, Output, Scratch, Zeroed };

struct LaunchSettings {
  uint64_t tilingKey = 0;
  int divisionError = 0;
  bool autoSync = true;
  int taskRatio = 1;  // Vector cores to a block.
  bool allowsEqualStores = false;  // Whether cores may store what a byte already holds, in any order.
};

// See timing.py.
struct Timing {
  double cyclesPerUs, launchUs, launchUsPerCore, vectorCallCycles, scalarAccessCycles;
  double dmaCallCycles, burstCycles, coreBytesPerCycle, loadLatencyUs, storeLatencyUs;
  double memoryBytesPerUs, l2BytesPerUs, l2Bytes, lineBytes;
};

// What passes between the caller and an entry; toolchain.py has the same layout.
struct Exchange {
  struct Buffer {
    uint8_t* data;
    uint64_t bytes;
    bool writable;
  };
  const Buffer* buffers;
  uint64_t bufferCount;
  const int64_t* integers;
  uint64_t integerCount;
  uint64_t launches, bytesRead, bytesWritten, scalarAccesses, ubBytes;
  const Timing* timing;  // Asks for a profile.
  const char* profile;   // Lasts until this thread's next entry.
  char fault[1024];
};

// launch.h
NPU_MODEL_CORE int RunEntry(int arch, Exchange& exchange, void (*body)());
NPU_MODEL_CORE uint8_t* Share(uint64_t index, const char* name, Role role);
NPU_MODEL_CORE uint8_t* Allocate(const char* name, uint64_t bytes, const void* contents);
NPU_MODEL_CORE int64_t IntegerArgument(uint64_t index);
NPU_MODEL_CORE void RunCores(int64_t cores, LaunchSettings, void (*kernel)(void*), void* closure);
NPU_MODEL_CORE int64_t CoreIndex();
NPU_MODEL_CORE int64_t CoreCount();
NPU_MODEL_CORE int64_t TaskRatio();
NPU_MODEL_CORE uint64_t TilingKey();
NPU_MODEL_CORE void SetSaturation(SaturationMode, bool saturates);
NPU_MODEL_CORE void Require(Call, bool holds, const char* otherwise);
NPU_MODEL_CORE void Advise(Call, bool holds, const char* otherwise);  // A warning, unless strict.
NPU_MODEL_CORE void SetRegister(Register, uint64_t bits);
NPU_MODEL_CORE uint64_t GetRegister(Call, Register);

// cores.h; a post on a channel releases the work of a pipe, and awaiting it acquires that work
constexpr int64_t kAllCores = -1;
NPU_MODEL_CORE void Post(Call, int64_t channel, pipe_t = PIPE_ALL);
NPU_MODEL_CORE void AwaitPosts(Call, int64_t channel, int64_t count, pipe_t = PIPE_ALL);
NPU_MODEL_CORE void MeetCores(Call, int64_t count);
NPU_MODEL_CORE void CleanCache(Call, Global, bool everything);
NPU_MODEL_CORE void Poll();

// walk.h
NPU_MODEL_CORE void SetMaskMode(bool counts);
NPU_MODEL_CORE void SetMaskBits(uint64_t high, uint64_t low);
NPU_MODEL_CORE void SetMaskLength(int64_t length);

// counting.h; the profile groups the calls that follow under this mark
NPU_MODEL_CORE void Mark(int mark);

// ordering.h
NPU_MODEL_CORE void Barrier(Call, pipe_t);
NPU_MODEL_CORE void RaiseFlag(Call, HardEvent, int id);
NPU_MODEL_CORE void AwaitFlag(Call, HardEvent, int id);
NPU_MODEL_CORE void UseMutex(Call, pipe_t, int id, bool locks);
NPU_MODEL_CORE uint8_t TakeMutex(Call);
NPU_MODEL_CORE void ReleaseMutex(int id);
NPU_MODEL_CORE int TakeEvent(Call, HardEvent, bool keep);
NPU_MODEL_CORE void ReleaseEvent(Call, HardEvent, int id);

// queues.h; a TBuf is a queue of depth 0, and PIPE_ALL stands for a queue's own pipe
NPU_MODEL_CORE void OpenPipe(Call, void* pipe);
NPU_MODEL_CORE void ClosePipe(void* pipe);
NPU_MODEL_CORE void ResetPipe(Call);
NPU_MODEL_CORE void ResetPool(Call, uint32_t start, uint32_t end);
NPU_MODEL_CORE void* LivePipe(Call);
NPU_MODEL_CORE void InitQueue(Call, int& queue, TPosition from, TPosition to, int depth,
                              int buffers, uint32_t bytes, int64_t address = -1);
NPU_MODEL_CORE uint32_t Reserve(Call, uint32_t bytes);
NPU_MODEL_CORE Local Unallocated(Call);
NPU_MODEL_CORE Local PlaceTensor(Call, uint64_t address, uint64_t bytes);
NPU_MODEL_CORE Local WholeBuffer(Call, int queue);
NPU_MODEL_CORE Local Lease(Call, int queue);
NPU_MODEL_CORE void Enqueue(Call, int queue, Local, pipe_t producer = PIPE_ALL,
                            pipe_t consumer = PIPE_ALL);
NPU_MODEL_CORE Local Dequeue(Call, int queue, pipe_t consumer = PIPE_ALL);
NPU_MODEL_CORE void Release(Call, int queue, Local);
NPU_MODEL_CORE void FreeEvents(Call, int queue);
NPU_MODEL_CORE int QueueLength(Call, int queue);

// local_memory.h
NPU_MODEL_CORE Local Slice(Call, Local, uint64_t offset, uint64_t bytes);
NPU_MODEL_CORE uint64_t GetLocal(Call, const Operand&, uint64_t index);
NPU_MODEL_CORE void SetLocal(Call, const Operand&, uint64_t index, uint64_t bits);

// data_cache.h
NPU_MODEL_CORE void GetTiling(Call, Global, void* value, uint64_t bytes);
NPU_MODEL_CORE void GetGlobal(Call, Global, void* value, uint64_t bytes, bool cached = true);
NPU_MODEL_CORE void SetGlobal(Call, Global, const void* value, uint64_t bytes, bool cached = true);

// dma.h
NPU_MODEL_CORE void Load(Call, const Operand& dst, Global src, Transfer);
NPU_MODEL_CORE void Store(Call, Global dst, const Operand& src, Transfer);
NPU_MODEL_CORE void Move(Call, const Operand& dst, const Operand& src, Transfer);
NPU_MODEL_CORE void SetAtomicMode(Call, Atomic);
NPU_MODEL_CORE void SetAtomicElement(Call, Type);
NPU_MODEL_CORE uint64_t ScalarAtomic(Call, Atomic, Type, void* address, uint64_t bits,
                                     uint64_t expected);

// elementwise.h; the call's name selects the function
NPU_MODEL_CORE void Map(Call, const Operand& dst, const Operand& a, const Operand& b, Extent,
                        Config = {}, const Operand& tmp = {});

// cast.h
NPU_MODEL_CORE void Convert(Call, const Operand& dst, const Operand& src, RoundMode, Extent);
NPU_MODEL_CORE void RoundToIntegral(Call, const Operand& dst, const Operand& src, RoundMode,
                                    int64_t count);

// masks.h
NPU_MODEL_CORE void CompareLanes(Call, const Operand& mask, const Operand& a, const Operand& b,
                                 CMPMODE, Extent);
NPU_MODEL_CORE void MoveComparison(Call, const Operand& bits, bool intoRegister);
NPU_MODEL_CORE void SelectLanes(Call, const Operand& dst, const Operand& mask, const Operand& a,
                                const Operand& b, SELMODE, Extent);
NPU_MODEL_CORE void SelectByBytes(Call, const Operand& dst, const Operand& condition,
                                  const Operand& a, const Operand& b, int64_t count);
NPU_MODEL_CORE void FindNans(Call, const Operand& dst, const Operand& src, int64_t count);

// rearrange.h
NPU_MODEL_CORE void SpreadToBlocks(Call, const Operand& dst, const Operand& src, int repeats);
NPU_MODEL_CORE uint64_t Compact(Call, const Operand& dst, const Operand& src,
                                const Operand& pattern, bool counted, uint32_t count, int repeats);
NPU_MODEL_CORE void GatherLanes(Call, const Operand& dst, const Operand& src,
                                const Operand& offsets, uint32_t base, Extent);
NPU_MODEL_CORE void GatherBlocks(Call, const Operand& dst, const Operand& src,
                                 const Operand& offsets, int repeats);
NPU_MODEL_CORE void ScatterLanes(Call, const Operand& dst, const Operand& src,
                                 const Operand& offsets, uint32_t base, Extent);
// dst[i] = src[from(context, i)]
NPU_MODEL_CORE void Permute(Call, const Operand& dst, const Operand& src, uint64_t count,
                            uint64_t (*from)(const void*, uint64_t), const void* context);
NPU_MODEL_CORE void TransposeBlocks(Call, Type, const Local* dst, const Local* src, BlockTranspose);
NPU_MODEL_CORE uint64_t BroadcastTemporary(Type type, uint64_t srcCount, uint64_t dstCount,
                                           int axis, uint64_t row);
// An `axis` below 0 stands for the 950's form, which takes any rank.
NPU_MODEL_CORE void Expand(Call, const Operand& dst, const Operand& src, const uint32_t* dstShape,
                           const uint32_t* srcShape, int rank, int axis, const Operand& tmp);

// reduce.h; dst.repeatStride counts what one repeat writes
NPU_MODEL_CORE void ReduceAll(Call, ReduceType, const Operand& dst, const Operand& src,
                              const Operand& work, Extent, bool withIndex);
NPU_MODEL_CORE void ReduceRepeats(Call, ReduceType, const Operand& dst, const Operand& src, Extent,
                                  ReduceOrder);
NPU_MODEL_CORE void ReduceBlocks(Call, ReduceType, const Operand& dst, const Operand& src, Extent);
NPU_MODEL_CORE void ReducePairs(Call, const Operand& dst, const Operand& src, Extent);
NPU_MODEL_CORE uint64_t AxisTemporary(ReduceType, bool lastAxis, uint64_t rows, uint64_t columns,
                                      uint64_t size);
NPU_MODEL_CORE void ReduceAxis(Call, ReduceType, const Operand& dst, const Operand& src,
                               const Operand& tmp, const uint32_t* shape, bool lastAxis,
                               bool paddedRows, bool reuseSource);

// sort.h
NPU_MODEL_CORE void SortGroups(Call, const Operand& dst, const Operand& scores,
                               const Operand& indices, const Operand& tmp, int repeats, bool whole);
NPU_MODEL_CORE void MergeSorted(Call, const Operand& dst, const Operand (&lists)[4],
                                const uint16_t* lengths, int validBits, bool stopsEarly,
                                int repeats);
NPU_MODEL_CORE uint16_t MergedFrom(int list);
NPU_MODEL_CORE void MoveField(Call, const Operand& dst, const Operand& src, int repeats, int field,
                              bool intoRecords);

// reals.h; `peeks` reads without the checks of order, as DumpTensor does
NPU_MODEL_CORE void BeginLibraryCall(Call, const Operand& dst, uint64_t count, int steps,
                                     const Operand& tmp);
NPU_MODEL_CORE void ReadReals(Call, const Operand&, uint64_t count, double* values,
                              bool peeks = false);
NPU_MODEL_CORE void WriteReals(Call, const Operand&, uint64_t first, uint64_t count,
                               const double* values);
NPU_MODEL_CORE bool IsUndefined(double value);
NPU_MODEL_CORE uint32_t LeastTemporary(const char* name, Type, uint64_t count, bool hasScalar);

// process.h
NPU_MODEL_CORE void StartProcess(int arch);
NPU_MODEL_CORE void LaunchInProcess(Call, int64_t cores, void (*kernel)(void*), void* closure);
NPU_MODEL_CORE void RequireOnHost(Call, bool holds, const char* otherwise);
NPU_MODEL_CORE void AddRegion(const char* name, void* data, uint64_t bytes, Role,
                              uint64_t padding = 0);
NPU_MODEL_CORE void SetTaskRatio(int ratio, bool overrides);
NPU_MODEL_CORE void* DeviceAllocate(Call, uint64_t bytes);
NPU_MODEL_CORE void DeviceFree(Call, void* data);
NPU_MODEL_CORE bool IsOnDevice(const void* data);
NPU_MODEL_CORE void HostTouches(Call, const void* data, uint64_t bytes, bool writes);
NPU_MODEL_CORE bool IsFirstKey(uint64_t key);
NPU_MODEL_CORE uint64_t ClockTicks();

}  // namespace npu_model
