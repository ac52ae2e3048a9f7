// Launches: `kernel<<<...>>>(...)`, which source.py rewrites; ACLRT_LAUNCH_KERNEL; and the call of
// one kernel on the arguments that launch.py lays out.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

extern "C" char etext, edata;  // The linker's: where the program's code and its data end.

namespace npu_model {

template <typename Body>
void RunOnCores(Call call, int64_t cores, Body body) {
  LaunchInProcess(call, cores, [](void* closure) { (*static_cast<Body*>(closure))(); }, &body);
}

// Streams are not modelled: a launch ends before the host goes on.
struct Launcher {
  template <typename... Rest>
  Launcher(Site site, int64_t cores, Rest...) : call{"the launch", site}, cores(cores) {}

  template <typename Kernel>
  auto operator()(Kernel kernel) const {
    return [*this, kernel](auto... arguments) {
      RunOnCores(call, cores, [&] { kernel(arguments...); });
    };
  }

  Call call;
  int64_t cores;
};

// An argument of ACLRT_LAUNCH_KERNEL, whose caller does not see the kernel's declaration. A struct
// is passed by its address.
struct Passed {
  template <typename T>
  Passed(const T& value) {
    if constexpr (std::is_convertible_v<T, const void*>) address = value;
    else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) real = whole = int64_t(value);
    else if constexpr (std::is_constructible_v<double, T>) whole = real = double(value);
    else address = &value;
  }
  template <typename T>
  T As() const {
    if constexpr (std::is_pointer_v<T>) return (T)address;
    else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) return T(whole);
    else if constexpr (std::is_constructible_v<double, T>) return T(real);
    else return *static_cast<const T*>(address);
  }
  const void* address = nullptr;
  int64_t whole = 0;
  double real = 0;
};

template <typename... Parameters, typename Given>
void LaunchWith(Call call, int64_t cores, void (*kernel)(Parameters...),
                const std::vector<Given>& given) {
  std::string mismatch = "the kernel takes " + std::to_string(sizeof...(Parameters)) +
                         " arguments, not " + std::to_string(given.size());
  RequireOnHost(call, given.size() == sizeof...(Parameters), mismatch.c_str());
  [[maybe_unused]] const Given* next = given.data();
  std::tuple<std::decay_t<Parameters>...> values{
      (next++)->template As<std::decay_t<Parameters>>()...};
  RunOnCores(call, cores, [&] { std::apply(kernel, values); });
}

// Five words of the command line.
struct Argument {
  char kind;  // An 'a'rray, a 'l'ist of them, 'b'ytes, an 'i'nteger, a 'f'loat or 'n'one.
  const char *name, *value;
  uint64_t bytes, itemBytes;
  uint8_t* data;

  void Expect(bool holds, const std::string& wanted) const {
    RequireOnHost({"the call", {}}, holds, ("'" + std::string(name) + "' takes " + wanted).c_str());
  }

  template <typename T>
  T As() const {
    if constexpr (std::is_pointer_v<T>) {
      Expect(kind != 'i' && kind != 'f', "an array, not a number");
      using Item = std::conditional_t<std::is_void_v<std::remove_pointer_t<T>>, char,
                                      std::remove_pointer_t<T>>;
      if (sizeof(Item) > 1 && std::is_constructible_v<float, Item> && kind == 'a')
        Expect(itemBytes == sizeof(Item), "elements of " + std::to_string(sizeof(Item)) +
                                              " bytes, not " + std::to_string(itemBytes));
      return reinterpret_cast<T>(data);
    } else if constexpr (std::is_enum_v<T>) {
      return T(As<std::underlying_type_t<T>>());
    } else if constexpr (std::is_integral_v<T>) {
      T number = T(std::strtoull(value, nullptr, 10));
      Expect(kind == 'i' && std::to_string(number) == value,
             "an integer from " + std::to_string(std::numeric_limits<T>::min()) + " to " +
                 std::to_string(std::numeric_limits<T>::max()));
      return number;
    } else if constexpr (std::is_constructible_v<float, T>) {
      Expect(kind == 'i' || kind == 'f', "a number");
      return T(std::strtod(value, nullptr));
    } else {
      Expect(data && bytes == sizeof(T),
             "a struct of " + std::to_string(sizeof(T)) + " bytes, as bytes or a numpy record");
      return *reinterpret_cast<const T*>(data);
    }
  }
};

// The words are the file that holds the arrays, the number of cores, the number of regions of
// global memory, five words for each of them, and then the arguments.
inline std::vector<Argument> ReadArguments(char** words) {
  int file = open(words[1], O_RDWR);
  void* mapped = mmap(nullptr, lseek(file, 0, SEEK_END), PROT_NONE, MAP_SHARED, file, 0);
  RequireOnHost({"the call", {}}, mapped != MAP_FAILED, "the arrays cannot be mapped");
  uint8_t* memory = static_cast<uint8_t*>(mapped);
  char** word = words + 4;
  for (int regions = std::atoi(words[3]); regions--; word += 5) {
    uint64_t offset = std::atoll(word[2]), bytes = std::atoll(word[3]);
    uint64_t padding = std::atoll(word[4]), intoPage = offset % getpagesize();
    mprotect(memory + offset - intoPage, intoPage + bytes + padding, PROT_READ | PROT_WRITE);
    AddRegion(word[1], memory + offset, bytes, Role(std::atoi(word[0])), padding);
  }
  std::vector<Argument> arguments;
  for (; *word; word += 5) {
    Argument added{*word[0], word[1], word[2], std::stoull(word[3]), std::stoull(word[4]), nullptr};
    if (std::strchr("alb", added.kind)) added.data = memory + std::atoll(added.value);
    auto* list = reinterpret_cast<uint64_t*>(added.data);
    for (uint64_t at = added.kind == 'l' ? list[0] : added.bytes; at < added.bytes; at += 8)
      list[at / 8] += uintptr_t(memory);
    arguments.push_back(added);
  }
  return arguments;
}

template <typename Kernel>
int CallKernel(Kernel* kernel, char** words) {
#ifdef __linux__
  // A kernel may read a table that it declares as `const __gm__`.
  AddRegion("the kernel's constants", &etext, &edata - &etext, Role::Input);
#endif
  LaunchWith({"the launch", {}}, std::atoll(words[2]), kernel, ReadArguments(words));
  return 0;
}

}  // namespace npu_model

// headers.py declares a launcher in each `aclrtlaunch_NAME.h`, and source.py defines it.
#define ACLRT_LAUNCH_KERNEL(name) aclrtlaunch_##name
#define NPU_MODEL_LAUNCHER(name)                                                      \
  void npu_model_launch_##name(int64_t, const std::vector<::npu_model::Passed>&);     \
  template <typename... Arguments>                                                    \
  uint32_t aclrtlaunch_##name(uint32_t cores, void*, const Arguments&... arguments) { \
    return npu_model_launch_##name(cores, {arguments...}), 0;                         \
  }
