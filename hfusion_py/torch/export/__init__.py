"""From a torch function and examples of its calls to one Ascend C operator.

`covering` drives it. `signatures` types the function's parameters, and `tracing` runs it on fake
tensors, whose sizes and numbers are the symbols of `numbers`. `calls` sees the torch functions that
it calls, and `recorder` the ATen ops that those become. `variants` translates each trace.
"""
