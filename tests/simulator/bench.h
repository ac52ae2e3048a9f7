// A kernel's surroundings, so that a test need only write the calls that it is about.
#include "model_harness.h"

using namespace AscendC;

constexpr auto VECIN = TPosition::VECIN, VECOUT = TPosition::VECOUT;

struct Bench {
  GM_ADDR inputs[3];
  GM_ADDR output;
  GM_ADDR workspace;
  uint32_t n;
  TPipe pipe = {};

  template <typename T = float>
  GlobalTensor<T> Global(GM_ADDR address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<T*>(address));
    return tensor;
  }
  template <typename T = float>
  LocalTensor<T> New(uint32_t count = 256) {
    TBuf<VECOUT> buffer;
    pipe.InitBuffer(buffer, count * sizeof(T));
    return buffer.Get<T>();
  }
  LocalTensor<uint8_t> Tmp(uint32_t bytes = 8192) { return New<uint8_t>(bytes); }
  template <typename T = float>
  LocalTensor<T> Filled(T value = 1, uint32_t count = 256) {
    LocalTensor<T> tensor = New<T>(count);
    for (uint32_t i = 0; i < count; ++i) tensor.SetValue(i, value);
    return tensor;
  }
  // The first n elements of an input, in a buffer with room for a whole number of repeats.
  template <typename T = float>
  LocalTensor<T> In(int index = 0) {
    LocalTensor<T> tensor = New<T>((n + 255) / 256 * 256);
    DataCopyPad(tensor, Global<T>(inputs[index]), Row<T>(n), {});
    PipeBarrier<PIPE_ALL>();
    return tensor;
  }
  template <typename T>
  void Out(LocalTensor<T> tensor, uint32_t count = 0) {
    PipeBarrier<PIPE_ALL>();
    DataCopyPad(Global<T>(output), tensor, Row<T>(count ? count : n));
  }
  template <typename T>
  static DataCopyExtParams Row(uint32_t count) {
    return {1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
  }
};

inline void RunBench(npu_model::Host& host, void (*body)(Bench&)) {
  GM_ADDR inputs[] = {host.Input(0, "a"), host.Input(1, "b"), host.Input(2, "c")};
  GM_ADDR output = host.Integer(4) ? host.InOut(3, "out") : host.Scratch(3, "out");
  GM_ADDR workspace = host.Workspace(1024);
  host.SetDivisionError(static_cast<int>(host.Integer(2)));
  host.SetAutoSync(host.Integer(3));
  host.Launch(host.Integer(1), [&] {
    Bench bench{{inputs[0], inputs[1], inputs[2]}, output, workspace, uint32_t(host.Integer(0))};
    body(bench);
  });
}
