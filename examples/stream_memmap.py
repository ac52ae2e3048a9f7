"""Quantizes one file into another, a block at a time, with no array made along the way."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import hfusion_py as hf

BLOCK = 1 << 20


@hf.jit
def quantize(x, scale):
    return hf.cast(x * scale, np.int8, saturate=True)


def convert(source_path, result_path, scale):
    source = np.memmap(source_path, np.float32, "r")
    result = np.memmap(result_path, np.int8, "w+", shape=source.shape)
    for start in range(0, len(source), BLOCK):
        block = slice(start, start + BLOCK)
        quantize(source[block], scale, out=result[block])
    result.flush()


def main():
    x = np.random.default_rng(0).standard_normal(3_000_000, np.float32)
    with TemporaryDirectory() as folder:
        source, result = Path(folder, "x.f32"), Path(folder, "x.i8")
        x.tofile(source)
        convert(source, result, 50.0)
        np.testing.assert_array_equal(np.fromfile(result, np.int8), np.rint(x * 50).clip(-128, 127))
    print(f"{len(x)} values agree with numpy")


if __name__ == "__main__":
    main()
