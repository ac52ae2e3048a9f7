"""Ascend C's Power as one operator of f16, f32 and i32. For tensors of any rank:

hfusion emit examples/power.py:power -o out/ \\
    --arg 'base: f16|f32|i32[...]' --arg 'exponent: f16|f32|i32[...]'
"""

import numpy as np

import hfusion_py as hf


@hf.jit
def power(base, exponent):
    return base**exponent


if __name__ == "__main__":
    variants = [power.trace(f"{dtype}[n]", f"{dtype}[n]") for dtype in ("f16", "f32", "i32")]
    files = hf.emit_ascendc(variants)
    print(files["op_kernel/power_custom.cpp"])
    assert "{ge::DT_FLOAT16, ge::DT_FLOAT, ge::DT_INT32}" in files["op_host/power_custom.cpp"]
    assert power(np.int32([2, 3]), np.int32([10, 2])).tolist() == [1024, 9]
