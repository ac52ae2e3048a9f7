// What the library calls of this folder share. Each is computed in double and rounded once. It
// destroys its temporary buffer, whose size is not checked.
#pragma once

namespace npu_model {

using AscendC::LocalTensor;
using Doubles = std::vector<double>;

class LibraryCall {
 public:
  // A profile takes it for `steps` vector calls over `count` floats.
  template <typename T>
  LibraryCall(Call call, const LocalTensor<T>& dst, uint64_t count, int steps,
              const LocalTensor<uint8_t>& tmp = {})
      : call_(call) {
    BeginLibraryCall(call, dst.Erased(), count, steps, tmp.Erased());
  }

  template <typename T>
  Doubles Read(const LocalTensor<T>& from, uint64_t count) const {
    if (!count) return {};
    Slice(call_, from.Erased().local, 0, count * sizeof(T));
    Doubles values(count);
    ReadReals(call_, from.Erased(), count, values.data());
    return values;
  }
  template <typename T>
  Doubles Read(const T& scalar, uint64_t count) const {
    return Doubles(count, scalar);
  }

  template <typename T>
  void Write(const LocalTensor<T>& to, const Doubles& values, uint64_t first = 0) const {
    WriteReals(call_, to.Erased(), first, values.size(), values.data());
  }

 private:
  Call call_;
};

// dst[i] = function(sources[i]...), where a source is a tensor or a scalar.
template <typename T, typename Function, typename... Sources>
void EachLane(Call call, int steps, const LocalTensor<T>& dst, const LocalTensor<uint8_t>& tmp,
              uint64_t count, Function function, const Sources&... sources) {
  LibraryCall library(call, dst, count, steps, tmp);
  auto compute = [&](const auto&... inputs) {
    Doubles results(count);
    for (uint64_t i = 0; i < count; ++i) {
      results[i] = function(inputs[i]...);
      ((results[i] = IsUndefined(inputs[i]) ? inputs[i] : results[i]), ...);
    }
    return results;
  };
  library.Write(dst, compute(library.Read(sources, count)...));
}

template <typename T>
Call OfFloats(Call call) {
  Require(call, std::is_same_v<T, half> || std::is_same_v<T, float>,
          "it takes only half and float");
  return call;
}

constexpr uint64_t PaddedToBlocks(uint64_t count, uint64_t size) {
  return (count * size + 31) / 32 * 32 / size;
}

}  // namespace npu_model

// The four forms of a call: with a temporary buffer or without, and with a count or for all of
// `sized`. `head` and `parameters` are parenthesised, and the body sees `tmp` and `count`.
#define NPU_MODEL_LIBRARY_CALL(Name, head, parameters, sized, ...)                               \
  template <NPU_MODEL_UNPACK head>                                                               \
  void Name(NPU_MODEL_UNPACK parameters, const LocalTensor<uint8_t>& tmp, uint32_t count,        \
            NPU_MODEL_SITE) {                                                                    \
    npu_model::Call call{#Name, site};                                                           \
    __VA_ARGS__;                                                                                 \
  }                                                                                              \
  template <NPU_MODEL_UNPACK head>                                                               \
  void Name(NPU_MODEL_UNPACK parameters, uint32_t count, NPU_MODEL_SITE) {                       \
    npu_model::Call call{#Name, site};                                                           \
    LocalTensor<uint8_t> tmp;                                                                    \
    __VA_ARGS__;                                                                                 \
  }                                                                                              \
  template <NPU_MODEL_UNPACK head>                                                               \
  void Name(NPU_MODEL_UNPACK parameters, const LocalTensor<uint8_t>& tmp = {}, NPU_MODEL_SITE) { \
    npu_model::Call call{#Name, site};                                                           \
    uint32_t count = sized.GetSize();                                                            \
    __VA_ARGS__;                                                                                 \
  }
#define NPU_MODEL_REUSING (typename T, bool isReuseSource = false)
#define NPU_MODEL_DST_SRC const LocalTensor<T>&dst, const LocalTensor<T>&src
