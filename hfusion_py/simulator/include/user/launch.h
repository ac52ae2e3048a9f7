// Launches: `kernel<<<...>>>(...)`, which source.py rewrites, and the call of one kernel on the
// arguments that kernel.py lays out.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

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

// Five words of the command line.
struct Argument {
  char kind;  // An array that is 'w'ritable or 'r'ead-only, 'b'ytes, an 'i'nteger, a 'f'loat or
              // 'n'one.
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
      if (sizeof(Item) > 1 && std::is_constructible_v<float, Item> && (kind == 'w' || kind == 'r'))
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

// The words are the file that holds the arrays, the number of cores, and then the arguments.
template <typename... Parameters>
int CallKernel(void (*kernel)(Parameters...), int count, char** words) {
  std::string mismatch = "the kernel takes " + std::to_string(sizeof...(Parameters)) +
                         " arguments, not " + std::to_string((count - 3) / 5);
  RequireOnHost({"the call", {}}, count == 3 + 5 * sizeof...(Parameters), mismatch.c_str());
  int file = open(words[1], O_RDWR);
  void* memory = mmap(nullptr, lseek(file, 0, SEEK_END), PROT_NONE, MAP_SHARED, file, 0);
  RequireOnHost({"the call", {}}, memory != MAP_FAILED, "the arrays cannot be mapped");
  std::vector<Argument> arguments;
  for (char** word = words + 3; *word; word += 5) {
    Argument& added = arguments.emplace_back(
        Argument{*word[0], word[1], word[2], std::stoull(word[3]), std::stoull(word[4]), nullptr});
    if (!std::strchr("wrb", added.kind)) continue;
    uint64_t offset = std::stoull(added.value), intoPage = offset % getpagesize();
    added.data = static_cast<uint8_t*>(memory) + offset;
    mprotect(added.data - intoPage, intoPage + added.bytes, PROT_READ | PROT_WRITE);
    AddRegion(added.name, added.data, added.bytes, added.kind == 'w' ? Role::InOut : Role::Input);
  }
  [[maybe_unused]] const Argument* next = arguments.data();
  std::tuple<std::decay_t<Parameters>...> values{(next++)->As<std::decay_t<Parameters>>()...};
  RunOnCores({"the launch", {}}, std::stoll(words[2]), [&] { std::apply(kernel, values); });
  return 0;
}

}  // namespace npu_model
