"""Arguments keep their names, and text from a file is never obeyed by the terminal."""

import re

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.passes.convert import ConvertPass


def difference(first, second):
    return f"""func.func @f(%{first}: f32, %{second}: f32) -> f32 {{
      %_2 = arith.subf %{first}, %{second} : f32
      return %_2 : f32
    }}"""


@pytest.mark.parametrize(
    "names", [("x", "x_1"), ("x_1", "x"), ("beta_1", "beta_2"), ("_1", "_"), ("in1", "in0")]
)
def test_an_argument_is_given_by_its_whole_name(shell, tmp_path, names):
    (tmp_path / "f.mlir").write_text(difference(*names))
    for backend in ("numpy", "reference"):
        given = f"-i {names[1]}=2 {names[0]}=7"
        shell(f"hfusion run f.mlir {given} -o r.npy --check --backend {backend}")
        assert np.load("r.npy") == 5
    np.savez("named.npz", **{names[1]: np.float32(1), names[0]: np.float32(4)})
    shell("hfusion run f.mlir -i named.npz -o r.npy")
    assert np.load("r.npy") == 3


@pytest.mark.parametrize("generic", [False, True])
def test_names_survive_passes_and_printing(generic):
    module = hf.parse(difference("x_1", "x"))
    for _ in range(3):
        module = hf.parse(hf.to_text(hf.run_passes(module, "lower-to-cpu"), generic=generic))
    assert "@f(%x_1: f32, %x: f32)" in hf.to_text(module)


def test_a_traced_argument_keeps_its_name():
    module = hf.jit(lambda x, beta_1, beta_2: x * beta_1 - beta_2).trace(*["f32[8]"] * 3)
    assert "%beta_1: tensor<8xf32>, %beta_2:" in hf.to_text(module)
    assert re.search("beta_?1.*beta_?2", hf.emit_ascendc(module)["README.md"], re.S)


def test_what_a_run_wrote_is_read_by_position(shell, tmp_path):
    (tmp_path / "f.mlir").write_text(difference("in1", "in0"))
    shell("hfusion run f.mlir -o first.npz")
    shell("hfusion run f.mlir -i first.npz -o again.npy")
    assert np.load("again.npy") == np.load("first.npz")["out0"] != 0


def test_an_argument_may_be_named_like_an_output(shell, tmp_path):
    (tmp_path / "f.mlir").write_text(difference("x", "out0"))
    np.savez("named.npz", x=np.float32(4), out0=np.float32(1))
    shell("hfusion run f.mlir -i named.npz -o r.npy")
    assert np.load("r.npy") == 3


@pytest.mark.parametrize("flags", ["", "--json", "--target ascend910b"])
def test_explain_prints_no_control_codes(shell, flags):
    text = r"""func.func @"f\1B[2J"(%x: tensor<8xi64>) -> tensor<8xi64> {
      %y = arith.divsi %x, %x : tensor<8xi64> loc("a\1B[31m\C2\9B\0Ab.py":3:1)
      return %y : tensor<8xi64>
    }"""
    outcome = shell(f"hfusion explain - {flags}", stdin=text)
    assert "a?[31m??b.py" in outcome.out
    assert not {"\x1b", "\x9b"} & set(outcome.out + outcome.err)


@pytest.mark.parametrize("entry", [ConvertPass, [ConvertPass], 3, [None]])
def test_what_is_not_a_pass_is_refused(entry):
    with pytest.raises(hf.HFusionError, match=r"write ConvertPass\(\)|expected a pass"):
        hf.run_passes(difference("a", "b"), entry)


def test_each_empty_result_is_an_array_of_its_own():
    module = hf.jit(lambda x: (x[:0], x[:0], x + 1)).trace("f32[4, 3]")
    assert "-> (Tensor, Tensor, Tensor)" in "".join(hf.emit_ascendc(module).values())
    first, second, _ = hf.compile(module)(np.ones((4, 3), np.float32))
    assert first is not second and first.shape == second.shape == (0, 3)
