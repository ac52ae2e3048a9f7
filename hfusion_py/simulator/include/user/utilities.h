// Qualifiers, constants, scalar helpers and type traits.
#pragma once

#define __schedmode__(...)
#define __inout_pipe__(...)
#define __in_pipe__(...)
#define __out_pipe__(...)
#define __host_aicore__
#define __forceinline__ inline
#define __CCE_AICORE__ (__NPU_ARCH__ == 2201 ? 220 : __NPU_ARCH__ == 3510 ? 310 : 200)
#if __NPU_ARCH__ == 2201
#define __DAV_C220_VEC__ 1
#elif __NPU_ARCH__ == 3510
#define __DAV_C310__ 1
#define __DAV_C310_VEC__ 1
#else
#define __DAV_M200__ 1
#endif
#if __NPU_ARCH__ != 2002
#define __DAV_VEC__ 1
#endif
#define ASCEND_IS_AIV constexpr(true)
#define ASCEND_IS_AIC constexpr(false)
#define ASCEND_IS_NOT_AIV constexpr(false)
#define ASCEND_IS_NOT_AIC constexpr(true)
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

using float16_t = half;
using float32_t = float;
using int4b_t = AscendC::int4b_t;

inline int64_t get_block_idx() { return npu_model::CoreIndex() / npu_model::TaskRatio(); }
inline int64_t get_block_num() { return AscendC::GetBlockNum(); }
inline int64_t get_subblockid() { return npu_model::CoreIndex() % npu_model::TaskRatio(); }
inline int64_t get_subblockdim() { return npu_model::TaskRatio(); }
// Variables, not macros, so that a kernel's own names can hide them.
template <int64_t (*read)()>
struct NpuModelBuiltin {
  operator int64_t() const { return read(); }
};
inline constexpr NpuModelBuiltin<get_block_idx> block_idx;
inline constexpr NpuModelBuiltin<get_block_num> block_num;

inline void pipe_barrier(pipe_t pipe, NPU_MODEL_SITE) {
  npu_model::Barrier({"pipe_barrier", site}, pipe);
}
inline void set_flag(pipe_t from, pipe_t to, int id, NPU_MODEL_SITE) {
  npu_model::RaiseFlag({"set_flag", site}, AscendC::HardEvent(4 * from + to), id);
}
inline void wait_flag(pipe_t from, pipe_t to, int id, NPU_MODEL_SITE) {
  npu_model::AwaitFlag({"wait_flag", site}, AscendC::HardEvent(4 * from + to), id);
}

// Built into CANN's compiler. A program's own, and those of std, are the better match.
template <typename A, typename B,
          typename = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>>>
constexpr std::common_type_t<A, B> min(A a, B b) {
  return b < a ? b : a;
}
template <typename A, typename B,
          typename = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>>>
constexpr std::common_type_t<A, B> max(A a, B b) {
  return a < b ? b : a;
}

constexpr int32_t g_coreType = 2;

namespace matmul {}  // namespace matmul

namespace AscendC {

constexpr int32_t MIX = 0, AIC = 1, AIV = 2;
constexpr int32_t DEFAULT_BLK_NUM = 8, MAX_REPEAT_TIMES = 255, K_MAX_DIM = 8;
constexpr int32_t B16_DATA_NUM_PER_BLOCK = 16, B32_DATA_NUM_PER_BLOCK = 8;
constexpr int32_t B16_DATA_NUM_PER_REPEAT = 128, B32_DATA_NUM_PER_REPEAT = 64;
constexpr uint64_t FULL_MASK = ~uint64_t{0};
constexpr int32_t BLOCK_CUBE = 16, ONE_BYTE_BIT_SIZE = 8, MRG_SORT_ELEMENT_LEN = 4;
constexpr int32_t B8_BYTE_SIZE = 1, B16_BYTE_SIZE = 2, B32_BYTE_SIZE = 4, B64_BYTE_SIZE = 8;
constexpr int32_t ONE_REPEAT_HALF_SIZE = 128, ONE_REPEAT_FLOAT_SIZE = 64;
constexpr int32_t ONE_BLK_HALF_NUM = 16, ONE_BLK_FLOAT_NUM = 8, DEFAULT_BLOCK_SIZE = 256;
constexpr uint32_t F32_INF = 0x7F800000, F32_NEG_INF = 0xFF800000, F32_NAN = 0x7FC00000;
constexpr uint32_t TOTAL_UB_SIZE = npu_model::kUbBytes, TMP_UB_SIZE = 8192;
constexpr uint32_t TMP_UB_OFFSET = TOTAL_UB_SIZE - TMP_UB_SIZE;

inline int64_t GetSubBlockIdx() { return get_subblockid(); }
inline int64_t GetSubBlockNum() { return npu_model::TaskRatio(); }
inline int64_t GetTaskRatio() { return npu_model::TaskRatio(); }
inline int64_t GetTaskRation() { return npu_model::TaskRatio(); }
constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }
constexpr uint32_t GetUBSizeInBytes() { return npu_model::kUbBytes - 8192; }
inline uint32_t GetRuntimeUBSize() { return GetUBSizeInBytes(); }
inline void ICachePreLoad(int64_t) {}
inline void Barrier() {}  // It binds only the compiler.
inline void SetSysWorkspace(GM_ADDR) {}
inline void SetSysWorkspaceForce(GM_ADDR) {}

constexpr int32_t DivCeil(int32_t a, int32_t b) { return b ? (a + b - 1) / b : 0; }
constexpr uint32_t Ceil(uint32_t a, uint32_t b) { return b ? (a + b - 1) / b : 0; }
constexpr int32_t CeilDivision(int32_t a, int32_t b) { return DivCeil(a, b); }
constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return Ceil(a, b) * b; }

inline int64_t CountLeadingZero(uint64_t bits) { return bits ? __builtin_clzll(bits) : 64; }
template <int value>
int64_t GetBitCount(uint64_t bits) {
  return __builtin_popcountll(value ? bits : ~bits);
}
template <int value>
int64_t GetSFFValue(uint64_t bits) {
  return __builtin_ffsll(value ? bits : ~bits) - 1;
}
// Their older names.
inline int64_t ScalarCountLeadingZero(uint64_t bits) { return CountLeadingZero(bits); }
template <int value>
constexpr auto ScalarGetCountOfValue = GetBitCount<value>;
template <int value>
constexpr auto ScalarGetSFFValue = GetSFFValue<value>;

template <typename From, typename To, RoundMode mode>
To ScalarCast(From value) {
  if constexpr (!std::is_integral_v<To>) return To(value);
  else if (mode == RoundMode::CAST_FLOOR) return To(std::floor(value));
  else if (mode == RoundMode::CAST_CEIL) return To(std::ceil(value));
  else return To(mode == RoundMode::CAST_ROUND ? std::round(value) : std::rint(value));
}
template <typename From, typename To, RoundMode mode>
To Cast(From value) {
  return ScalarCast<From, To, mode>(value);
}
inline bfloat16_t Cast(const float& value) { return value; }
inline float Cast(const bfloat16_t& value) { return value; }

namespace Std {
using namespace std;
}
template <typename T, typename U>
using IsSameType = std::is_same<T, U>;
template <bool condition, typename T, typename U>
using Conditional = std::conditional<condition, T, U>;
template <typename T>
using PrimT = T;
template <typename T, typename... Types>
constexpr bool SupportType() {
  return (std::is_same_v<T, Types> || ...);
}

}  // namespace AscendC
