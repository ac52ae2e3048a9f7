// Whole kernels that use Sign, Power and SetAtomicType as the vendor's pages describe them.
#include "model_harness.h"

using namespace AscendC;

struct Plan {
  uint32_t total, tile, overload;
};

// Streams two inputs through `compute`, a tile at a time, with the tiles dealt out to the cores.
template <typename T, typename Compute>
__aicore__ inline void Stream(GM_ADDR left, GM_ADDR right, GM_ADDR result, Plan plan,
                              Compute compute) {
  TPipe pipe;
  TQue<QuePosition::VECIN, 1> loads[2];
  TQue<QuePosition::VECOUT, 1> stores;
  TBuf<TPosition::VECCALC> scratch;
  GlobalTensor<T> sources[2], target;
  sources[0].SetGlobalBuffer(reinterpret_cast<__gm__ T*>(left), plan.total);
  sources[1].SetGlobalBuffer(reinterpret_cast<__gm__ T*>(right), plan.total);
  target.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(result), plan.total);
  for (auto& queue : loads) pipe.InitBuffer(queue, 2, plan.tile * sizeof(T));
  pipe.InitBuffer(stores, 2, plan.tile * sizeof(T));
  pipe.InitBuffer(scratch, 2048);
  for (uint32_t at = GetBlockIdx() * plan.tile; at < plan.total; at += GetBlockNum() * plan.tile) {
    uint32_t count = plan.total - at < plan.tile ? plan.total - at : plan.tile;
    DataCopyExtParams row{1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
    for (int i = 0; i < 2; ++i) {
      LocalTensor<T> tile = loads[i].AllocTensor<T>();
      DataCopyPad(tile, sources[i][at], row, DataCopyPadExtParams<T>{});
      loads[i].EnQue(tile);
    }
    LocalTensor<T> a = loads[0].DeQue<T>(), b = loads[1].DeQue<T>(), y = stores.AllocTensor<T>();
    compute(y, a, b, scratch.Get<uint8_t>(), count);
    loads[0].FreeTensor(a);
    loads[1].FreeTensor(b);
    stores.EnQue(y);
    y = stores.DeQue<T>();
    DataCopyPad(target[at], y, row);
    stores.FreeTensor(y);
  }
}

// Calls one of the four overloads: with or without a temporary buffer, and a count.
#define CALL_OVERLOAD(Function, ...)                         \
  if (plan.overload == 0) Function(__VA_ARGS__, tmp, count); \
  if (plan.overload == 1) Function(__VA_ARGS__, tmp);        \
  if (plan.overload == 2) Function(__VA_ARGS__, count);      \
  if (plan.overload == 3) Function(__VA_ARGS__);

template <typename T>
__global__ __aicore__ void SignKernel(GM_ADDR x, GM_ADDR unused, GM_ADDR result, GM_ADDR tiling) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  REGISTER_TILING_DEFAULT(Plan);
  GET_TILING_DATA(plan, tiling);
  AscendCUtils::SetOverflow(1);
  Stream<T>(x, unused, result, plan,
            [&](auto y, auto a, auto, auto tmp, uint32_t count) { CALL_OVERLOAD(Sign, y, a) });
}

// The tiling key picks the form. A scalar is the first element of its input.
template <typename T, const PowerConfig& config = defaultPowerConfig>
__global__ __aicore__ void PowerKernel(GM_ADDR base, GM_ADDR exponent, GM_ADDR result,
                                       GM_ADDR tiling) {
  GET_TILING_DATA_WITH_STRUCT(Plan, plan, tiling);
  Stream<T>(base, exponent, result, plan, [&](auto y, auto a, auto b, auto tmp, uint32_t count) {
    if (TILING_KEY_IS(0)) {
      CALL_OVERLOAD((Power<T, false, config>), y, a, b)
    } else if (TILING_KEY_IS(1)) {
      CALL_OVERLOAD((Power<T, false, config>), y, a.GetValue(0), b)
    } else {
      CALL_OVERLOAD((Power<T, false, config>), y, a, b.GetValue(0))
    }
  });
}

// Each core folds its row of `rows` into `result`. With `first`, it stores that row plainly.
template <typename T>
__global__ __aicore__ void FoldKernel(GM_ADDR first, GM_ADDR rows, GM_ADDR result, uint32_t count,
                                      int kind) {
  TPipe pipe;
  TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> queue;
  pipe.InitBuffer(queue, 2, count * sizeof(T));
  auto forward = [&](GM_ADDR from) {
    GlobalTensor<T> source, target;
    source.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(from) + GetBlockIdx() * count);
    target.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(result));
    LocalTensor<T> row = queue.AllocTensor<T>();
    DataCopy(row, source, count);
    queue.EnQue(row);
    row = queue.DeQue<T>();
    DataCopy(target, row, count);
    queue.FreeTensor(row);
  };
  if (first) {
    forward(first);
    PipeBarrier<PIPE_MTE3>();
  }
  if (kind == 0) SetAtomicAdd<int8_t>();
  if (kind == 1) SetAtomicMax<int8_t>();
  if (kind == 2) SetAtomicMin<int8_t>();
  SetAtomicType<T>();
  forward(rows);
  DisableDmaAtomic();
}

#define STREAM_ENTRY(name, ...)                                                              \
  MODEL_ENTRY(name) {                                                                        \
    Plan plan{uint32_t(host.Integer(0)), 64, uint32_t(host.Integer(1))};                     \
    host.SetTilingKey(host.Integer(2));                                                      \
    host.Launch(3, __VA_ARGS__, host.Input(0, "a"), host.Input(1, "b"), host.Output(2, "y"), \
                host.Constant(plan));                                                        \
  }
STREAM_ENTRY(sign_float16, SignKernel<half>)
STREAM_ENTRY(sign_float32, SignKernel<float>)
STREAM_ENTRY(power_float16, PowerKernel<half>)
STREAM_ENTRY(power_float32, PowerKernel<float>)
STREAM_ENTRY(power_int32, PowerKernel<int32_t>)
#if __NPU_ARCH__ == 3510
constexpr PowerConfig kPrecise{PowerAlgo::DOUBLE_FLOAT_TECH};
STREAM_ENTRY(power_bfloat16, PowerKernel<bfloat16_t, kPrecise>)
STREAM_ENTRY(power_uint8, PowerKernel<uint8_t>)
STREAM_ENTRY(power_int16, PowerKernel<int16_t>)
#endif

#define FOLD_ENTRIES(name, T)                                                              \
  MODEL_ENTRY(store_then_fold_##name) {                                                    \
    host.Launch(1, FoldKernel<T>, host.Input(0, "first"), host.Input(1, "rows"),           \
                host.Output(2, "y"), 256, host.Integer(0));                                \
  }                                                                                        \
  MODEL_ENTRY(fold_##name) {                                                               \
    host.Launch(4, FoldKernel<T>, nullptr, host.Input(0, "rows"), host.InOut(1, "y"), 256, \
                host.Integer(0));                                                          \
  }
FOLD_ENTRIES(int8, int8_t)
FOLD_ENTRIES(int16, int16_t)
FOLD_ENTRIES(int32, int32_t)
FOLD_ENTRIES(float16, half)
FOLD_ENTRIES(bfloat16, bfloat16_t)
FOLD_ENTRIES(float32, float)
