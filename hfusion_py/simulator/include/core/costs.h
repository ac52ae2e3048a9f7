// The work of vector calls. Rates are those that the vendor lists for A2; the steps of a high-level
// call follow its source for A2. The other chips are taken to be alike.
#pragma once

#include "counting.h"

namespace npu_model {

constexpr uint64_t CeilDiv(uint64_t value, uint64_t step) { return (value + step - 1) / step; }
inline uint64_t RepeatsOf(uint64_t count, Type type) {
  return CeilDiv(count * SizeOf(type), kRepeat);
}
inline Work Instruction(uint64_t repeats, double cyclesEach = 1) {
  return {repeats > 0, repeats, repeats * cyclesEach};
}

constexpr double kWholeReduceCycles = 7, kGatheredPerCycle = 5, kSortedPerCycle = 2;

struct Expansion {
  const char* name;
  int steps, slowSteps;  // Div, Exp, Ln and Sqrt take 32 lanes a cycle.
  bool widens;           // Whether half is cast to float, and back.
};

inline constexpr Expansion kExpansions[] = {
    {"Div", 1, 1, false},   {"Divs", 1, 1, false},    {"Exp", 1, 1, false},
    {"Ln", 1, 1, false},    {"Sqrt", 1, 1, false},    {"Log", 1, 1, false},
    {"Log10", 2, 1, false}, {"Sigmoid", 5, 2, false}, {"Gelu", 15, 3, false},
    {"Sign", 8, 0, false},  {"Xor", 4, 0, false},     {"Log2", 2, 1, true},
    {"Tanh", 7, 2, true},   {"Sin", 29, 0, true},     {"Cos", 36, 0, true},
    {"Tan", 33, 1, true},   {"Atan", 57, 4, true},    {"Asin", 36, 3, true},
    {"Acos", 38, 3, true},  {"Sinh", 6, 2, true},     {"Cosh", 5, 2, true},
    {"Asinh", 11, 3, true}, {"Acosh", 7, 3, true},    {"Atanh", 6, 2, true},
    {"Erf", 24, 1, true},   {"Lgamma", 200, 6, true}, {"Floor", 1, 0, true},
    {"Ceil", 1, 0, true},   {"Round", 1, 0, true},    {"Trunc", 1, 0, true},
    {"Fmod", 4, 1, true},   {"Power", 40, 2, true},
};

// Two dense sources take two cycles, unless on A2 they lie in opposite halves of the bank groups.
inline bool ReadsConflict(const Operand& a, const Operand& b) {
  if (a.kind != Operand::Tensor || b.kind != Operand::Tensor) return false;
  if (current->is950) return true;
  uint32_t apart = a.local.address - b.local.address;
  bool dense = a.blockStride == 1 && b.blockStride == 1 && a.repeatStride == b.repeatStride;
  return dense && apart != 0 && apart % (2 * kRepeat) != kRepeat;
}

// An element-wise call over `repeats` of its destination, of which one pass takes `perPass`.
inline Work MapWork(Call call, Type type, uint64_t repeats, uint64_t bytes, bool conflicts,
                    uint64_t perPass) {
  Expansion found{call.name, 1, 0, false};
  for (const Expansion& expansion : kExpansions)
    if (IsCall(call, expansion.name)) found = expansion;
  double slowCycles = kRepeat / SizeOf(type) / 32;
  if (found.widens && SizeOf(type) == 2) {
    repeats = CeilDiv(2 * bytes, kRepeat);
    found.steps += 2;
    slowCycles = 2;
  }
  double cycles = found.steps + found.slowSteps * (std::max(slowCycles, 2.0) - 1);
  if (conflicts || IsCall(call, "MulAddDst")) cycles = std::max(cycles, 2.0);
  return {found.steps * CeilDiv(repeats, perPass), found.steps * repeats, repeats * cycles};
}

inline Work BlockReduceWork(uint64_t repeats, Type type) {
  return Instruction(repeats, SizeOf(type) == 2 ? kWholeReduceCycles : 1);
}

// A sum accumulates across repeats. An extremum reduces its pairs of value and index again.
inline Work ReduceAllWork(ReduceType kind, uint64_t count, Type type) {
  uint64_t repeats = RepeatsOf(count, type);
  Work work = Instruction(repeats, kWholeReduceCycles);
  while (kind != ReduceType::SUM && repeats > 1) {
    repeats = RepeatsOf(2 * repeats, type);
    work = work + Instruction(repeats, kWholeReduceCycles);
  }
  return work;
}

inline Work ReduceAxisWork(ReduceType kind, bool lastAxis, uint64_t rows, uint64_t columns,
                           Type type, bool reuseSource) {
  uint64_t perRow = RepeatsOf(columns, type), lanes = kRepeat / SizeOf(type);
  Work work;
  if (!lastAxis) {
    for (; rows > 1; rows -= rows / 2)
      work = work + Instruction(RepeatsOf(rows / 2 * columns, type));
    return work + Instruction(perRow);
  }
  if (perRow == 1) return Instruction(rows, kWholeReduceCycles);
  if (kind == ReduceType::SUM) {  // Folds onto a power of two, and then adds pairs.
    uint64_t kept = uint64_t{1} << (63 - __builtin_clzll(columns));
    if (!reuseSource || kept != columns) work = Instruction(rows * kept / lanes);
    work = work + Instruction(rows * RepeatsOf(columns - kept, type));
    for (; kept > lanes; kept /= 2) work = work + Instruction(rows * kept / lanes);
  } else {
    uint64_t steps = perRow - reuseSource;
    work = {std::min(steps, 2 * rows), rows * steps, double(rows * steps)};
  }
  return work + BlockReduceWork(rows, type) + BlockReduceWork(CeilDiv(rows, 8), type);
}

// A column goes through Brcb and Copy; a row is written to eight rows at a time, block by block.
inline Work BroadcastWork(uint64_t srcCount, uint64_t dstCount, uint64_t row, bool ofRow,
                          Type type) {
  uint64_t rows = dstCount / std::max<uint64_t>(row, 1), eights = CeilDiv(rows, 8);
  if (current->is950 || srcCount == 1 || srcCount == dstCount)
    return Instruction(RepeatsOf(dstCount, type));
  if (!ofRow) {
    Work copy = Instruction(rows * RepeatsOf(row, type));
    return Instruction(eights) + copy + (row * SizeOf(type) % kBlock ? copy : Work{});
  }
  uint64_t repeats = eights * CeilDiv(row * SizeOf(type), kBlock);
  return Instruction(1) + Work{eights, repeats, double(repeats)};
}

}  // namespace npu_model
