// Sorting. A record is a pair of a score and an index, in 8 bytes; on the 310P it is a region
// proposal of 8 elements, of which the fifth is the score. Equal scores keep their order.
#pragma once

#include <numeric>

#include "walk.h"

namespace npu_model {

constexpr uint64_t kScoreOfProposal = 4;

class Records {
 public:
  Records(Call call, Type type) : call_(call), type_(type) { RequireType(call, type, kFloats); }

  uint64_t Width() const { return current->is310p ? 8 : 8 / SizeOf(type_); }
  uint64_t Count() const { return lanes.size() / Width(); }
  double Score(uint64_t record) const { return ToReal(ScoreLane(record).bits, type_); }

  // One score with no place in the order leaves all of them undefined.
  void Emit(const Operand& dst, uint64_t at, const std::vector<uint64_t>& order) const {
    Lanes sorted;
    for (uint64_t record : order)
      sorted.insert(sorted.end(), &lanes[record * Width()], &lanes[record * Width()] + Width());
    for (uint64_t record : order)
      if (Lane score = ScoreLane(record); score.unknown || std::isnan(Score(record))) {
        uint16_t origin = score.unknown ? score.origin : OriginOf(call_, "sorted a NaN");
        sorted.assign(sorted.size(), Unknown(origin));
        break;
      }
    Write(call_, dst, at * Width(), sorted.data(), sorted.size());
  }

  Lanes lanes;

 private:
  Lane ScoreLane(uint64_t record) const {
    return lanes[record * Width() + (current->is310p ? kScoreOfProposal : 0)];
  }
  Call call_;
  Type type_;
};

inline Work SortWork(uint64_t records) {
  return {1, CeilDiv(8 * records, kRepeat), records / kSortedPerCycle};
}

// Sorts each `group` records. `tmp` is for the merges, where a group is more than one repeat.
NPU_MODEL_CORE void SortGroups(Call call, const Operand& dst, const Operand& scores,
                               const Operand& indices, const Operand& tmp, int repeats,
                               bool whole) {
  Records records(call, dst.type);
  if (repeats > 255) Fail(call, "%d repeats are more than 255", repeats);
  BeginVector(call, repeats, {dst, scores, indices});
  uint64_t perRepeat = current->is310p ? 16 : 32, count = repeats * perRepeat;
  uint64_t group = whole ? count : perRepeat, halves = 4 / SizeOf(dst.type);
  Span written(dst, count * records.Width());
  if (current->is310p) {
    records.lanes = Read(call, scores, 0, count * records.Width());
  } else {
    for (const Operand* src : {&scores, &indices}) RequireApart(call, written, {*src, count});
    Lanes values = Read(call, scores, 0, count);
    Lanes words = Read(call, AsType(indices, dst.type), 0, count * halves);
    for (uint64_t i = 0; i < count; ++i) {
      records.lanes.push_back(values[i]);
      if (halves == 2) records.lanes.push_back({0, 0xFFFF, OriginOf(call, "reserves it")});
      records.lanes.insert(records.lanes.end(), &words[i * halves], &words[i * halves] + halves);
    }
  }
  Charge(SortWork(count));
  if (group > perRepeat) {
    Operand used = tmp;
    used.local.bytes = uint32_t(std::min<uint64_t>(tmp.local.bytes, written.end - written.begin));
    UseTemporary(call, used, written.end - written.begin, {written});
    for (uint64_t run = perRepeat; run < count; run *= 4)
      Charge(SortWork(count) + Instruction(CeilDiv(8 * count, kRepeat)));
  }
  for (uint64_t first = 0; first < count; first += group) {
    std::vector<uint64_t> order(group);
    std::iota(order.begin(), order.end(), first);
    auto key = [&](uint64_t i) { return std::isnan(records.Score(i)) ? 0 : records.Score(i); };
    std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return key(a) > key(b); });
    records.Emit(dst, first, order);
  }
}

NPU_MODEL_CORE void MergeSorted(Call call, const Operand& dst, const Operand (&lists)[4],
                                const uint16_t* lengths, int validBits, bool stopsEarly,
                                int repeats) {
  Records records(call, dst.type);
  Require(call, validBits == 3 || validBits == 7 || validBits == 15, "validBit is not 3, 7 or 15");
  BeginVector(call, repeats, {dst});
  int used = __builtin_popcount(validBits);
  uint64_t total = std::accumulate(lengths, lengths + used, 0), width = records.Width();
  for (int i = 0; i < used; ++i) {
    if (lengths[i] > 4095) Fail(call, "a list has %d records, above 4095", lengths[i]);
    RequireAligned(call, lists[i], 8);
    uint64_t bytes = lengths[0] * width * SizeOf(dst.type);
    bool regular = used == 4 && !stopsEarly && lengths[i] == lengths[0] &&
                   lists[i].local.address == lists[0].local.address + i * bytes;
    Require(call, repeats <= 1 || regular,
            "repeats need four adjacent lists of one length, and no suspension");
    RequireApart(call, {dst, repeats * total * width},
                 {lists[i], ((repeats - 1) * total + lengths[i]) * width});
  }
  Charge(SortWork(repeats * total));
  for (int repeat = 0; repeat < repeats; ++repeat) {
    uint64_t starts[4] = {};
    records.lanes.clear();
    for (int i = 0; i < used; ++i) {
      starts[i] = records.Count();
      Append(call, lists[i], repeat * total * width, lengths[i] * width, records.lanes);
    }
    auto& taken = current->core.merged = {};
    std::vector<uint64_t> order;
    for (bool goesOn = true; goesOn && order.size() < total;) {
      int best = -1;
      auto head = [&](int list) { return records.Score(starts[list] + taken[list]); };
      for (int i = 0; i < used; ++i)
        if (taken[i] < lengths[i] && (best < 0 || head(i) > head(best))) best = i;
      order.push_back(starts[best] + taken[best]++);
      goesOn = !stopsEarly || taken[best] < lengths[best];
    }
    records.Emit(dst, repeat * total, order);
  }
}

NPU_MODEL_CORE uint16_t MergedFrom(int list) { return current->core.merged[list]; }

// Moves one field of 16 proposals in each repeat, into the records or out of them.
NPU_MODEL_CORE void MoveField(Call call, const Operand& dst, const Operand& src, int repeats,
                              int field, bool intoRecords) {
  RequireType(call, dst.type, kFloats);
  Require(call, field >= 0 && field <= 5, "the field is outside 0..5");
  BeginVector(call, repeats, {dst, src});
  Charge(Instruction(RepeatsOf(128 * repeats, dst.type)));
  for (uint64_t i = 0; i < 16 * uint64_t(repeats); ++i)
    Write(call, dst, intoRecords ? 8 * i + field : i,
          Read(call, src, intoRecords ? i : 8 * i + field, 1).data(), 1);
}

}  // namespace npu_model
