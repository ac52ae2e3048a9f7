// Sorting, in descending order.
#pragma once

#include "rearrange.h"

namespace AscendC {

struct MrgSort4Info {
  MrgSort4Info() = default;
  MrgSort4Info(const uint16_t lengths[4], bool suspends, uint16_t valid, uint16_t repeats)
      : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]},
        ifExhaustedSuspension(suspends),
        validBit(valid),
        repeatTimes(static_cast<uint8_t>(repeats)) {}
  uint16_t elementLengths[4] = {};
  bool ifExhaustedSuspension = false;
  uint16_t validBit = 0;
  uint8_t repeatTimes = 1;
};

template <typename T>
struct MrgSortSrcList {
  MrgSortSrcList() = default;
  MrgSortSrcList(const LocalTensor<T>& a, const LocalTensor<T>& b, const LocalTensor<T>& c,
                 const LocalTensor<T>& d)
      : src1(a), src2(b), src3(c), src4(d) {}
  LocalTensor<T> src1, src2, src3, src4;
};

// In elements of T.
template <typename T>
constexpr uint32_t GetSortLen(uint32_t count) {
  return count * (npu_model::kIs310P ? 8 : 8 / sizeof(T));
}
template <typename T>
constexpr uint32_t GetSortOffset(uint32_t position) {
  return GetSortLen<T>(position);
}

template <typename T>
void Sort32(const LocalTensor<T>& dst, const LocalTensor<T>& scores,
            const LocalTensor<uint32_t>& indices, int32_t repeats, NPU_MODEL_SITE) {
  npu_model::SortGroups(npu_model::NotOn310P({"Sort32", site}), dst.Erased(), scores.Erased(),
                        indices.Erased(), {}, repeats, false);
}
template <typename T>
void RpSort16(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeats,
              NPU_MODEL_SITE) {
  npu_model::SortGroups(npu_model::OnlyOn310P({"RpSort16", site}), dst.Erased(), src.Erased(), {},
                        {}, repeats, false);
}

#define NPU_MODEL_MERGE(Name, Chips)                                                        \
  template <typename T>                                                                     \
  void Name(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const MrgSort4Info& p, \
            NPU_MODEL_SITE) {                                                               \
    npu_model::MergeSorted(                                                                 \
        npu_model::Chips({#Name, site}), dst.Erased(),                                      \
        {src.src1.Erased(), src.src2.Erased(), src.src3.Erased(), src.src4.Erased()},       \
        p.elementLengths, p.validBit, p.ifExhaustedSuspension, p.repeatTimes);              \
  }
NPU_MODEL_MERGE(MrgSort, NotOn310P)
NPU_MODEL_MERGE(MrgSort4, OnlyOn310P)
#undef NPU_MODEL_MERGE

template <typename T, bool isExhaustedSuspension = false>
void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const uint16_t lengths[4],
             uint32_t taken[4], uint16_t validBit, int32_t repeats, NPU_MODEL_SITE) {
  MrgSort4Info info(lengths, isExhaustedSuspension, validBit, static_cast<uint16_t>(repeats));
  if constexpr (npu_model::kIs310P) MrgSort4(dst, src, info, site);
  else MrgSort(dst, src, info, site);
  for (int i = 0; isExhaustedSuspension && i < 4; ++i) taken[i] = npu_model::MergedFrom(i);
}
inline void GetMrgSortResult(uint16_t& a, uint16_t& b, uint16_t& c, uint16_t& d) {
  using npu_model::MergedFrom;
  a = MergedFrom(0), b = MergedFrom(1), c = MergedFrom(2), d = MergedFrom(3);
}

template <typename T>
void ProposalConcat(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeats,
                    int32_t field, NPU_MODEL_SITE) {
  npu_model::MoveField(npu_model::OnlyOn310P({"ProposalConcat", site}), dst.Erased(), src.Erased(),
                       repeats, field, true);
}
template <typename T>
void ProposalExtract(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeats,
                     int32_t field, NPU_MODEL_SITE) {
  npu_model::MoveField(npu_model::OnlyOn310P({"ProposalExtract", site}), dst.Erased(), src.Erased(),
                       repeats, field, false);
}

// Only the 310P needs its scores prepared.
template <typename T>
void Concat(LocalTensor<T>& concat, const LocalTensor<T>& src, const LocalTensor<T>& tmp,
            int32_t repeats, NPU_MODEL_SITE) {
  npu_model::Require({"Concat", site}, repeats >= 0 && repeats <= 255,
                     "repeats are outside 0..255");
  if constexpr (npu_model::kIs310P) ProposalConcat(tmp, src, repeats, 4, site);
  concat = npu_model::kIs310P ? tmp : src;
}

template <typename T, bool isFullSort>
void Sort(const LocalTensor<T>& dst, const LocalTensor<T>& concat,
          const LocalTensor<uint32_t>& indices, LocalTensor<T>& tmp, int32_t repeats,
          NPU_MODEL_SITE) {
  if (npu_model::kIs310P && indices.GetSize()) {
    npu_model::Require({"Sort", site}, sizeof(T) == 4,
                       "the model lacks indices with half on the 310P");
    ProposalConcat(concat, indices.template ReinterpretCast<T>(), repeats, 5, site);
    npu_model::Barrier({"Sort", site}, PIPE_V);
  }
  npu_model::SortGroups({"Sort", site}, dst.Erased(), concat.Erased(), indices.Erased(),
                        tmp.Erased(), repeats, isFullSort);
}

// A repeat is 32 records, or 16 on the 310P. With half, A2 takes twice as many indices.
template <typename T>
void Extract(const LocalTensor<T>& values, const LocalTensor<uint32_t>& indices,
             const LocalTensor<T>& sorted, int32_t repeats, NPU_MODEL_SITE) {
  using namespace npu_model;
  Call call{"Extract", site};
  Require(call, repeats >= 0 && repeats <= 255, "repeats are outside 0..255");
  if constexpr (kIs310P) {
    ProposalExtract(values, sorted, repeats, 4, site);
    if (!indices.GetSize()) return;
    Require(call, sizeof(T) == 4, "the model lacks indices with half on the 310P");
    ProposalExtract(indices.template ReinterpretCast<T>(), sorted, repeats, 5, site);
  } else {
    Compact(call, values.Erased(), sorted.Erased(), Erase(uint8_t(sizeof(T) == 2 ? 3 : 1)), false,
            0, repeats);
    Compact(call, indices.Erased(), sorted.template ReinterpretCast<uint32_t>().Erased(),
            Erase(uint8_t(2)), false, 0, repeats * (sizeof(T) == 2 && !kIs950 ? 2 : 1));
  }
}

}  // namespace AscendC
