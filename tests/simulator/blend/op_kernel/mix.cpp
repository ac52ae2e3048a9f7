#include "blend_tiling.h"
#include "kernel_operator.h"
#include "kernel_operator_list_tensor_intf.h"
using namespace AscendC;

template <typename T>
__aicore__ inline GlobalTensor<T> At(__gm__ void* address)
{
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address);
    return tensor;
}

template <typename T, uint32_t TILE, bool HAS_BIAS>
__global__ __aicore__ void blend(GM_ADDR xs, GM_ADDR bias, GM_ADDR rows, GM_ADDR calls, GM_ADDR y,
                                 GM_ADDR callsAgain, GM_ADDR workspace, GM_ADDR tiling)
{
    static_assert(std::is_same_v<T, DTYPE_XS> && std::is_same_v<int32_t, DTYPE_CALLS_REF>);
#if ORIG_DTYPE_Y == DT_FLOAT16
    static_assert(sizeof(T) == 2);
#else
    static_assert(sizeof(T) == 4 && FORMAT_Y == FORMAT_ND);
#endif
    REGISTER_TILING_DEFAULT(BlendData);
    GET_TILING_DATA(data, tiling);
    TPipe pipe;
    TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> queue;
    TBuf<> buffer;
    pipe.InitBuffer(queue, 1, TILE * sizeof(T));
    pipe.InitBuffer(buffer, TILE * sizeof(T));
    LocalTensor<T> sum = buffer.Get<T>();
    ListTensorDesc list(xs);
    const int64_t start = GetBlockIdx() * TILE;
    Duplicate(sum, T(0), TILE);
    for (uint32_t i = 0; i < list.GetSize() + HAS_BIAS; ++i) {
        LocalTensor<T> x = queue.AllocTensor<T>();
        DataCopy(x, At<T>(i < list.GetSize() ? list.GetDataPtr<T>(i) : (T*)bias)[start], TILE);
        queue.EnQue<TPosition::GM, TPosition::VECIN>(x);
        x = queue.DeQue<TPosition::GM, TPosition::VECIN, T>();
        Axpy(sum, x, T(i < list.GetSize() ? data.gain : 1), TILE);
        PipeBarrier<PIPE_ALL>();
        queue.FreeTensor(x);
    }
    // By way of the workspace, where the next core takes it up.
    GlobalTensor<T> shared = At<T>(GetUserWorkspace(workspace));
    DataCopy(shared[start], sum, TILE);  // parks
    SyncAll();
    const int64_t next = (start + TILE) % (GetBlockNum() * TILE);
    DataCopy(sum, shared[next], TILE);
    PipeBarrier<PIPE_ALL>();
    Adds(sum, sum, T(data.term), TILE);
    PipeBarrier<PIPE_ALL>();
    if (!data.skips || next == 0) {
        DataCopy(At<T>(y)[next], sum, TILE);
    }
    if (GetBlockIdx() == 0) {
        *(__gm__ int32_t*)callsAgain = *(__gm__ int32_t*)calls + 1;
    }
}
