// Which elements of its operands a vector call touches, in the count form and the repeat form.
#pragma once

#include "costs.h"
#include "local_memory.h"

namespace npu_model {

// Starts a vector call of `count` elements or repeats.
inline void BeginVector(Call call, int64_t count, std::initializer_list<Operand> operands) {
  if (count < 0) Fail(call, "the count is %ld", long(count));
  Require(call, count > 0 || !current->is950,
          "the 950 does not promise that a count of 0 does nothing");
  if (count > UsableBytes()) Fail(call, "a count of %ld reaches outside any tensor", long(count));
  for (const Operand& operand : operands) RequireAligned(call, operand);
  Issue(call, PIPE_V);
}

// Lanes that are consecutive in a repeat and in memory.
struct Run {
  uint64_t lane, count;
};

// A call is a sequence of steps: one for each repeat, or a single one in the count form.
class Walk {
 public:
  // `widest` is the widest type among the operands, and sets the lanes of a repeat.
  Walk(Call call, Extent extent, Type widest)
      : call_(call),
        repeated_(extent.form != Extent::Count),
        steps_(extent.repeats),
        widest_(widest) {
    if (!repeated_) {
      runs_.push_back({0, uint64_t(extent.count)});
      return;
    }
    uint64_t lanes = kRepeat / SizeOf(widest), perBlock = kBlock / SizeOf(widest);
    if (steps_ > 255) Fail(call, "%ld repeats are more than 255", long(steps_));
    if (extent.form == Extent::LeadingMask && (extent.count < 1 || uint64_t(extent.count) > lanes))
      Fail(call, "the mask is %ld, outside 1..%ld", long(extent.count), long(lanes));
    for (uint64_t lane = 0; lane < 128; ++lane) {
      if (extent.form == Extent::BitMask ? !(extent.bits[lane / 64] >> lane % 64 & 1)
                                         : lane >= uint64_t(extent.count))
        continue;
      if (lane >= lanes)
        Fail(call, "the mask has bits beyond the %ld lanes of a repeat", long(lanes));
      if (lane % perBlock && !runs_.empty() && runs_.back().lane + runs_.back().count == lane)
        ++runs_.back().count;
      else runs_.push_back({lane, 1});
    }
    Require(call, !runs_.empty(), "the mask is empty");
  }

  int64_t Steps() const { return steps_; }
  uint64_t Repeats() const { return repeated_ ? steps_ : RepeatsOf(runs_[0].count, widest_); }
  const std::vector<Run>& Runs() const { return runs_; }

  uint64_t ElementOf(const Operand& operand, int64_t step, uint64_t lane) const {
    uint64_t perBlock = kBlock / SizeOf(operand.type);
    return (step * uint64_t{operand.repeatStride} + lane / perBlock * operand.blockStride) *
               perBlock +
           lane % perBlock;
  }

  void Read(const Operand& from, int64_t step, Lanes& lanes) const {
    lanes.clear();
    for (Run run : runs_) Append(call_, from, ElementOf(from, step, run.lane), run.count, lanes);
  }

  void Write(const Operand& to, int64_t step, const Lanes& lanes) const {
    const Lane* next = lanes.data();
    for (Run run : runs_) {
      npu_model::Write(call_, to, ElementOf(to, step, run.lane), next, run.count);
      next += run.count;
    }
  }

  // A lane may overwrite its own input if the widths are equal, but no other lane's. With
  // `accumulates`, a repeat may also read what an earlier one wrote.
  void RequireNoOverlap(const Operand& dst, const Operand& src, bool accumulates = false) const {
    if (src.kind != Operand::Tensor || src.local.buffer != dst.local.buffer) return;
    bool sameWidth = SizeOf(dst.type) == SizeOf(src.type);
    if (!repeated_)
      return (sameWidth ? RequireSameOrApart : RequireApart)(call_, {dst, runs_[0].count},
                                                             {src, runs_[0].count});
    std::map<uint64_t, int64_t> writtenIn;
    for (int64_t step = 0; step < steps_; ++step) {
      bool inPlace = sameWidth;
      for (Run run : runs_) {
        inPlace &= BlockOf(dst, step, run) == BlockOf(src, step, run);
        Require(call_, accumulates || !writtenIn.count(BlockOf(src, step, run)),
                "a source overlaps what an earlier repeat wrote");
      }
      for (Run run : runs_) writtenIn[BlockOf(dst, step, run)] = step;
      for (Run run : runs_) {
        auto written = writtenIn.find(BlockOf(src, step, run));
        Require(call_, inPlace || written == writtenIn.end() || written->second != step,
                "the destination partly overlaps a source");
      }
    }
  }

 private:
  uint64_t BlockOf(const Operand& operand, int64_t step, Run run) const {
    return (operand.local.address + ElementOf(operand, step, run.lane) * SizeOf(operand.type)) /
           kBlock;
  }

  Call call_;
  bool repeated_;
  int64_t steps_;
  Type widest_;
  std::vector<Run> runs_;
};

inline int64_t LengthOf(Extent extent) {
  return extent.form == Extent::Count ? extent.count : extent.repeats;
}

}  // namespace npu_model
