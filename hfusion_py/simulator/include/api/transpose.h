// Transpositions.
#pragma once

#include "tensor.h"

namespace npu_model {

// dst[i] = src[from(i)]
template <typename From>
void Permute(Call call, const Operand& dst, const Operand& src, uint64_t count, From from) {
  auto invoke = [](const void* closure, uint64_t i) -> uint64_t {
    return (*static_cast<const From*>(closure))(i);
  };
  Permute(call, dst, src, count, invoke, &from);
}

}  // namespace npu_model

namespace AscendC {

constexpr int32_t NCHW_CONV_ADDR_LIST_SIZE = 16;

enum class TransposeType : uint8_t {
  TRANSPOSE_ND2ND_B16 = 10,
  TRANSPOSE_NCHW2NHWC,
  TRANSPOSE_NHWC2NCHW
};

struct TransposeParamsExt {
  TransposeParamsExt() = default;
  TransposeParamsExt(uint16_t n, uint16_t c, uint16_t h, uint16_t w, TransposeType type)
      : nSize(n), cSize(c), hSize(h), wSize(w), transposeType(type) {}
  uint16_t nSize = 0, cSize = 0, hSize = 0, wSize = 0;
  TransposeType transposeType = TransposeType::TRANSPOSE_ND2ND_B16;
};

struct TransDataTo5HDParams {
  TransDataTo5HDParams() = default;
  TransDataTo5HDParams(bool dstHigh, bool srcHigh, uint8_t repeats, uint16_t dstStride,
                       uint16_t srcStride)
      : dstHighHalf(dstHigh),
        srcHighHalf(srcHigh),
        repeatTimes(repeats),
        dstRepStride(dstStride),
        srcRepStride(srcStride) {}
  bool dstHighHalf = false, srcHighHalf = false;
  uint8_t repeatTimes = 1;
  uint16_t dstRepStride = 0, srcRepStride = 0;
};

// A matrix of 16 by 16.
template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, NPU_MODEL_SITE) {
  npu_model::Require({"Transpose", site}, sizeof(T) == 2, "it takes only 16-bit types");
  npu_model::Permute({"Transpose", site}, dst.Erased(), src.Erased(), 256,
                     [](uint64_t i) { return i % 16 * 16 + i / 16; });
}
template <typename T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>&,
               const TransposeParamsExt& p, NPU_MODEL_SITE) {
  if (p.transposeType == TransposeType::TRANSPOSE_ND2ND_B16) return Transpose(dst, src, site);
  uint64_t size = uint64_t{p.cSize} * p.hSize * p.wSize;
  uint64_t rows =
      p.transposeType == TransposeType::TRANSPOSE_NCHW2NHWC ? p.cSize : p.hSize * p.wSize;
  npu_model::Permute(
      {"Transpose", site}, dst.Erased(), src.Erased(), p.nSize * size,
      [&](uint64_t i) { return i / size * size + i % rows * (size / rows) + i % size / rows; });
}

template <typename T>
void TransDataTo5HD(const LocalTensor<T> (&dst)[16], const LocalTensor<T> (&src)[16],
                    const TransDataTo5HDParams& p, NPU_MODEL_SITE) {
  npu_model::Local to[16], from[16];
  for (int i = 0; i < 16; ++i) to[i] = dst[i].Erased().local, from[i] = src[i].Erased().local;
  npu_model::TransposeBlocks(
      {"TransDataTo5HD", site}, npu_model::Element<T>::kType, to, from,
      {p.dstHighHalf, p.srcHighHalf, p.repeatTimes, p.dstRepStride, p.srcRepStride});
}
template <typename T>
void TransDataTo5HD(const uint64_t dst[16], const uint64_t src[16], const TransDataTo5HDParams& p,
                    NPU_MODEL_SITE) {
  auto at = [&](uint64_t address) {
    npu_model::Require({"TransDataTo5HD", site}, address < npu_model::kUbBytes,
                       "an address is outside UB");
    return LocalTensor<T>(
        {uint32_t(address), uint32_t(npu_model::kUbBytes - address), npu_model::Local::kStatic});
  };
  LocalTensor<T> to[16], from[16];
  for (int i = 0; i < 16; ++i) to[i] = at(dst[i]), from[i] = at(src[i]);
  TransDataTo5HD(to, from, p, site);
}

}  // namespace AscendC
