#pragma once

namespace torch {
struct Library {
    void def(const char*);
    template <typename Function>
    void impl(const char*, Function*);
};
}  // namespace torch

#define TORCH_FN(function) &function
#define TORCH_LIBRARY(name, m) void Define_##name(torch::Library& m)
#define TORCH_LIBRARY_IMPL(name, key, m) void Implement_##name##key(torch::Library& m)
