// Which elements of its operands a vector call touches, in the count form and the repeat form.
#pragma once

#include "costs.h"
#include "local_memory.h"

namespace npu_model {

// Starts a vector call of `count` elements or repeats.
inline void BeginVector(Call call, int64_t count, std::initializer_list<Operand> operands) {
  if (count < 0) Fail(call, "the count is %ld", long(count));
  if (count == 0 && current->is950)
    Doubt(call, "the 950 does not promise that a count of 0 does nothing");
  if (count > TotalBytes()) Fail(call, "a count of %ld reaches outside any tensor", long(count));
  for (const Operand& operand : operands) RequireAligned(call, operand);
  Issue(call, PIPE_V);
}

inline uint64_t LeadingBits(int64_t count) {
  return count <= 0 ? 0 : count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

NPU_MODEL_CORE void SetMaskMode(bool counts) { current->core.mask.counts = counts; }
NPU_MODEL_CORE void SetMaskBits(uint64_t high, uint64_t low) {
  current->core.mask.bits = {low, high};
}
NPU_MODEL_CORE void SetMaskLength(int64_t length) {
  SetMaskBits(LeadingBits(length - 64), LeadingBits(length));
}

// Lanes that are consecutive in a repeat and in memory.
struct Run {
  uint64_t lane, count;
};
using Runs = std::vector<Run>;

// A call is a sequence of steps: one for each repeat, or a single one in the count form.
class Walk {
 public:
  // `widest` is the widest type among the operands, and sets the lanes of a repeat.
  Walk(Call call, Extent extent, Type widest)
      : call_(call),
        repeated_(extent.form != Extent::Count),
        steps_(extent.repeats),
        widest_(widest) {
    MaskRegister& mask = current->core.mask;
    if (!repeated_) {
      if (!current->is950) mask = {};
      runs_.push_back({0, uint64_t(extent.count)});
      return;
    }
    if (steps_ > 255) Fail(call, "%ld repeats are more than 255", long(steps_));
    if (extent.form != Extent::Register) SetMask(extent);
    if (mask.counts) Count(mask.bits[0]);
    else runs_ = RunsOf(mask.bits);
    if (runs_.empty()) steps_ = 0;
  }

  int64_t Steps() const { return steps_; }
  uint64_t Width() const { return kRepeat / SizeOf(widest_); }
  uint64_t Repeats() const {
    return steps_ ? steps_ * CeilDiv(runs_.back().lane + runs_.back().count, Width()) : 0;
  }
  const Runs& RunsAt(int64_t step) const {
    return step == steps_ - 1 && !tail_.empty() ? tail_ : runs_;
  }
  // Where in its repeat each lane of a step lies.
  std::vector<uint64_t> LaneNumbers(int64_t step) const {
    std::vector<uint64_t> numbers;
    for (Run run : RunsAt(step))
      for (uint64_t i = 0; i < run.count; ++i) numbers.push_back(run.lane + i);
    return numbers;
  }

  uint64_t ElementOf(const Operand& operand, int64_t step, uint64_t lane) const {
    uint64_t perBlock = kBlock / SizeOf(operand.type);
    return (step * uint64_t{operand.repeatStride} + lane / perBlock * operand.blockStride) *
               perBlock +
           lane % perBlock;
  }

  void Read(const Operand& from, int64_t step, Lanes& lanes) const {
    lanes.clear();
    EachPiece(from, step,
              [&](uint64_t first, uint64_t count) { Append(call_, from, first, count, lanes); });
  }

  void Write(const Operand& to, int64_t step, const Lanes& lanes) const {
    const Lane* next = lanes.data();
    EachPiece(to, step, [&](uint64_t first, uint64_t count) {
      npu_model::Write(call_, to, first, next, count);
      next += count;
    });
  }

  // A lane may overwrite its own input if the widths are equal, but no other lane's. With
  // `accumulates`, a repeat may also read what an earlier one wrote.
  void RequireNoOverlap(const Operand& dst, const Operand& src, bool accumulates = false) const {
    if (src.kind != Operand::Tensor || src.local.buffer != dst.local.buffer) return;
    if (!steps_ || !Reach(dst).Meets(Reach(src))) return;
    bool sameWidth = SizeOf(dst.type) == SizeOf(src.type);
    if (!repeated_)
      return (sameWidth ? RequireSameOrApart : RequireApart)(call_, Reach(dst), Reach(src));
    std::vector<int16_t> writtenIn(TotalBytes() / kBlock + 1, -1);
    for (int64_t step = 0; step < steps_; ++step) {
      bool inPlace = sameWidth;
      for (Run run : RunsAt(step)) {
        inPlace &= BlockOf(dst, step, run) == BlockOf(src, step, run);
        if (!accumulates && writtenIn[BlockOf(src, step, run)] >= 0)
          return Doubt(call_, "a source overlaps what an earlier repeat wrote");
      }
      for (Run run : RunsAt(step)) writtenIn[BlockOf(dst, step, run)] = int16_t(step);
      for (Run run : RunsAt(step))
        if (!inPlace && writtenIn[BlockOf(src, step, run)] == step)
          return Doubt(call_, "the destination partly overlaps a source");
    }
  }

 private:
  void SetMask(Extent extent) {
    MaskRegister& mask = current->core.mask;
    Require(call_, !mask.counts, "it sets a mask in counter mode; call SetMaskNorm first");
    if (extent.form == Extent::LeadingMask) {
      if (extent.count < 1 || uint64_t(extent.count) > Width())
        (extent.count ? Fail : Doubt)(call_, "the mask is %ld, outside 1..%ld", long(extent.count),
                                      long(Width()));
      return SetMaskLength(extent.count);
    }
    SetMaskBits(extent.bits[1], extent.bits[0]);
    if (mask.bits[0] & ~LeadingBits(Width()) || mask.bits[1] & ~LeadingBits(Width() - 64))
      Doubt(call_, "the mask has bits beyond the %ld lanes of a repeat", long(Width()));
    if (!(mask.bits[0] | mask.bits[1])) Doubt(call_, "the mask is empty");
  }

  // In counter mode the chip finds the repeats itself, but Copy takes the count in each repeat.
  void Count(uint64_t count) {
    if (count > 8 * TotalBytes())
      Fail(call_, "a count of %ld reaches outside any tensor", long(count));
    if (IsCall(call_, "Copy")) {
      runs_ = Leading(count);
      return;
    }
    steps_ = CeilDiv(count, Width());
    runs_ = Leading(Width());
    tail_ = Leading(count % Width());
  }

  Runs Leading(uint64_t count) const {
    Runs runs;
    for (uint64_t lane = 0, perBlock = Width() / 8; lane < count; lane += perBlock)
      runs.push_back({lane, std::min(perBlock, count - lane)});
    return runs;
  }

  Runs RunsOf(std::array<uint64_t, 2> bits) const {
    Runs runs;
    for (uint64_t lane = 0; lane < std::min<uint64_t>(Width(), 128); ++lane) {
      if (!(bits[lane / 64] >> lane % 64 & 1)) continue;
      if (lane % (Width() / 8) && !runs.empty() && runs.back().lane + runs.back().count == lane)
        ++runs.back().count;
      else runs.push_back({lane, 1});
    }
    return runs;
  }

  // Runs that adjoin in memory are one piece.
  template <typename Visit>
  void EachPiece(const Operand& operand, int64_t step, Visit visit) const {
    uint64_t first = 0, count = 0;
    for (Run run : RunsAt(step)) {
      uint64_t element = ElementOf(operand, step, run.lane);
      if (count && element != first + count) visit(first, std::exchange(count, 0));
      if (!count) first = element;
      count += run.count;
    }
    visit(first, count);
  }

  Span Reach(const Operand& operand) const {
    if (!repeated_) return {operand, runs_[0].count};
    return {operand, ElementOf(operand, steps_ - 1, runs_.back().lane) + kBlock};
  }

  uint64_t BlockOf(const Operand& operand, int64_t step, Run run) const {
    uint64_t address =
        operand.local.address + ElementOf(operand, step, run.lane) * SizeOf(operand.type);
    Require(call_, address < TotalBytes(), "its strides reach outside UB");
    return address / kBlock;
  }

  Call call_;
  bool repeated_;
  int64_t steps_;
  Type widest_;
  Runs runs_, tail_;
};

inline int64_t LengthOf(Extent extent) {
  return extent.form == Extent::Count ? extent.count : extent.repeats;
}

}  // namespace npu_model
