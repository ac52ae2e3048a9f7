import pickle
import re
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from hfusion_py import HFusionError
from hfusion_py.cli.array_files import read_arrays


def scale(tensor="2x3xf32", scalar="f32"):
    """x * s"""
    return f"""func.func @scale(%x: tensor<{tensor}>, %s: {scalar}) -> tensor<{tensor}> {{
      %y = linalg.elemwise_binary {{fun = #linalg.binary_fn<mul>}}
          ins(%x, %s : tensor<{tensor}>, {scalar}) outs(%x : tensor<{tensor}>) -> tensor<{tensor}>
      return %y : tensor<{tensor}>
    }}"""


JOIN = """func.func @join(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>)
    -> tensor<?x?xf32> {
  %both = tensor.concat dim(0) %a, %b : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  %sum = arith.addf %both, %c : tensor<?x?xf32>
  return %sum : tensor<?x?xf32>
}"""
WINDOW = """func.func @window(%x: tensor<10xf32>, %at: index, %n: index) -> tensor<?xf32> {
  %y = tensor.extract_slice %x[%at] [%n] [1] : tensor<10xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def saved(name="out.npz"):
    with np.load(name) as archive:
        return dict(archive)


@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy -2.5",
        "x.npy -25e-1",
        "x.npy 0xC0200000",
        "fortran.npy s.npy",
        "big.npy -i s=-2.5",
        "in1=-2.5 %x=x.npy",
        "all.npz",
        "unnamed.npz",
        "named.npz -2.5",
    ],
)
def test_every_way_to_give_inputs(shell, inputs):
    np.save("x.npy", X)
    np.save("fortran.npy", np.asfortranarray(X))
    np.save("big.npy", X.astype(">f4"))
    np.save("s.npy", np.array(-2.5, ">f4"))
    np.savez_compressed("all.npz", in1=-2.5, in0=np.asfortranarray(X.astype(">f4")), out0=X)
    np.savez("unnamed.npz", X, -2.5)
    np.savez("named.npz", x=X)
    out = shell(f"hfusion run - -i {inputs} -o out.npz", scale()).out
    assert out.startswith(
        "out0 f32[2, 3] = [-0, -2.5, -5, -7.5, ...]  min -12.5, max -0, mean -6.25"
    )
    assert list(saved()) == ["out0"]
    np.testing.assert_array_equal(saved()["out0"], X * -2.5, strict=True)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("bf16", ml_dtypes.bfloat16),
        ("f8E4M3FN", ml_dtypes.float8_e4m3fn),
        ("f8E5M2", ml_dtypes.float8_e5m2),
    ],
)
@pytest.mark.parametrize("stored_as", ["<u", ">u", "V"])
def test_narrow_floats_travel_as_bits(shell, name, dtype, stored_as):
    x, width = X.astype(dtype), np.dtype(dtype).itemsize
    bits = x.view(f"u{width}")
    np.save(
        "x.npy", bits.view(f"V{width}") if stored_as == "V" else bits.astype(f"{stored_as}{width}")
    )
    shell("hfusion run - -i x.npy 2 -o y.npy", scale(f"2x3x{name}", name))
    expected = (X * 2).astype(dtype).view(bits.dtype)
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)


@pytest.mark.parametrize("word", ["-0", "-inf", "nan", "1e-3", "7"])
def test_a_number_means_what_it_says(shell, word):
    shell(f"hfusion run - -i 1 {word} -o y.npy", scale("f32"))
    assert np.load("y.npy").tobytes() == np.float32(word).tobytes()


def test_outputs_are_results_then_memrefs(shell):
    text = """func.func @f(%a: memref<2x3xf32>, %b: memref<2x3xf32>, %n: i32) -> i32 {
      linalg.add ins(%a, %b : memref<2x3xf32>, memref<2x3xf32>) outs(%b : memref<2x3xf32>)
      return %n : i32
    }"""
    np.save("x.npy", X)
    out = shell("hfusion run - -i x.npy x.npy 0x10 --check --time -o out.npz", text).out
    assert re.search(r"time: [\d.]+ ms .* GB/s over 104 B", out)
    outputs = {key: array.tolist() for key, array in saved().items()}
    assert outputs == {"out0": 16, "out1": X.tolist(), "out2": (2 * X).tolist()}
    assert "3 outputs" in shell("hfusion run - -o y.npy", text, status=1).err


def test_drawn_inputs_are_seeded_announced_and_can_be_replayed(shell):
    first = shell("hfusion run - -i s=3 -o out.npz", scale()).out
    assert first.startswith("drew random inputs with seed 0: in0 f32[2, 3]\n")
    np.testing.assert_array_equal(saved()["out0"], saved()["in0"] * 3)
    assert first.endswith(shell("hfusion run - -i out.npz", scale()).out)
    assert shell("hfusion run - -i s=3", scale()).out == first
    other = shell("hfusion run - -i s=3 --seed 1", scale()).out
    assert other.splitlines()[1] != first.splitlines()[1]


@pytest.mark.parametrize(
    ("flags", "shapes"),
    [
        ("--size 5", [(5, 5), (5, 5), (10, 5)]),
        ("--size a=2x7 --size 3", [(2, 7), (3, 7), (5, 7)]),
        ("--size c=9x3 -i b=x.npy", [(7, 3), (2, 3), (9, 3)]),
        ("--size c=9x2", [(8, 2), (1, 2), (9, 2)]),
        ("--size 0", [(0, 0), (0, 0), (0, 0)]),
        ("", [(1024, 1024), (1024, 1024), (2048, 1024)]),
    ],
)
def test_drawn_dynamic_sizes_agree(shell, flags, shapes):
    np.save("x.npy", X)
    shell(f"hfusion run - {flags} -o out.npz", JOIN)
    assert [saved()[f"in{number}"].shape for number in range(3)] == shapes


def test_drawn_sizes_keep_every_tensor_small(shell):
    formula = "-e 'x[:, None, None] * x[:, None] * x' --arg 'x: f32[?]'"
    assert "out0 f32[64, 64, 64]" in shell(f"hfusion run {formula}").out


def test_drawn_indices_stay_in_bounds(shell):
    shell("hfusion run - --check -o out.npz", WINDOW)
    x, at, n, y = saved().values()
    assert n > 0
    np.testing.assert_array_equal(y, x[at : at + n])


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (scale(), "-i x.npy", "argument 1 (%s) is missing"),
        (scale(), "-i x.npy 1 2", "takes 2 argument(s), but got 3"),
        (scale(), "-i 1 2", "argument 0 (%x) is a tensor<2x3xf32>, so it needs an .npy file"),
        (scale(), "-i s=1 s=2", "given twice"),
        (scale(), "-i t=1", "no argument 't'"),
        (scale(), "-i odd.npz", "no argument 'weights' (a key in odd.npz)"),
        (scale("2x3xf16"), "-i x.npy 1", "argument 0 (%x) has dtype float32"),
        (scale("3x2xf32"), "-i x.npy 1", "has shape (2, 3), but its type is tensor<3x2xf32>"),
        (scale("2xi8", "i8"), "-i s=300", "does not fit i8"),
        (scale("2xi8", "i8"), "-i s=1.5", "is 1.5"),
        (scale(), "--size 4", "nothing to set"),
        (scale(), "--size x=4", "cannot have the shape (4,)"),
        (JOIN, "-i x.npy x.npy x.npy", "differ in dimension 0"),
        (scale(), "-i missing.npy 1", "cannot read missing.npy"),
        (scale(), "-i short.npy 1", "cut short"),
        (scale(), "-i long.npy 1", "long.npy has 1 byte(s) after its array"),
        (scale(), "-i short.npz", "cannot read short.npz"),
        (scale(), "-i examples/sign.mlir 1", "not an .npy or .npz file"),
    ],
    ids=lambda value: value[:30],
)
def test_wrong_inputs_are_named(shell, text, flags, expected):
    np.save("x.npy", X)
    np.savez("odd.npz", weights=X)
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("long.npy").write_bytes(Path("x.npy").read_bytes().replace(b"\n", b"\r\n", 1))
    Path("short.npz").write_bytes(Path("odd.npz").read_bytes()[:-30])
    assert expected in shell(f"hfusion run - {flags} -o out.npz", text, status=1).err
    assert not Path("out.npz").exists()


def test_an_archive_that_macos_has_packed(shell):
    np.savez("x.npz", x=X, s=2.0)
    with zipfile.ZipFile("x.npz", "a") as archive:
        archive.writestr("__MACOSX/._x.npy", b"\0\5\x16\7")
    shell("hfusion run - -i x.npz -o y.npy", scale())
    np.testing.assert_array_equal(np.load("y.npy"), X * 2)


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickles_are_never_loaded(shell):
    np.save("objects.npy", np.array([Touch()]))
    np.savez("objects.npz", in0=np.array([Touch()]))
    Path("plain.npy").write_bytes(pickle.dumps(Touch()))
    for name in "objects.npy", "objects.npz", "plain.npy":
        shell(f"hfusion run - -i {name} 1", scale(), status=1)
    assert not Path("unpickled").exists()


def test_damaged_array_files_are_refused(shell):
    np.save("x.npy", X)
    np.savez_compressed("x.npz", in0=X)
    random = np.random.default_rng(0)

    refused = 0
    for name in ["x.npy", "x.npz"] * 400:
        data = bytearray(Path(name).read_bytes())
        data[random.integers(len(data))] = random.integers(256)
        Path("damaged").write_bytes(data)
        try:
            read_arrays("damaged")
        except HFusionError:
            refused += 1
    assert refused > 400


def test_an_op_that_does_not_run_is_named(shell):
    text = """func.func @f(%n: index, %t: tensor<4xf32>) {
      scf.for %i = %n to %n step %n {
        hfusion.print "t" {hex = false} %t : tensor<4xf32>
      }
      return
    }"""
    error = shell("hfusion emit -", text, status=1).err
    assert "3:9: error: Ascend cannot run this 'hfusion.print'" in error


def test_a_formula_goes_wherever_a_file_does(shell):
    np.save("x.npy", X)
    formula = "-e '-x*p' --arg 'x: f32[?, ?]' --arg 'p: f32'"
    shell(f"hfusion run {formula} -i p=2 x=x.npy --check -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), -X * 2)
    assert "vec.kernel" in shell(f"hfusion-opt {formula} --lower-to-cpu").out
    assert "1 kernel" in shell(f"hfusion explain {formula}").out
    err = shell("hfusion run -e 'x + sqr(x)' --arg 'x: f32[4]'", status=1).err
    assert "\nx + sqr(x)\n    ^\n" in err


@pytest.mark.parametrize(
    ("options", "backend"),
    [("", "native"), ("--target ascend910b", "numpy"), ("--backend reference", "reference")],
)
def test_it_says_which_backend_ran(shell, options, backend):
    err = shell(f"hfusion run -e 'x + 1' --arg 'x: f32[4]' {options}").err
    assert err == f"ran @formula on the {backend} backend\n"


def test_a_profile_is_of_the_kernel_that_fast_math_gives(shell):
    command = "hfusion run -e 'tanh(x)' --arg 'x: f32[4096]' --profile"
    exact, fast = (shell(command + flag).out for flag in ("", " --fast-math"))
    assert exact.partition("profile on")[2] != fast.partition("profile on")[2]
