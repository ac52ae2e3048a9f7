"""`run --check`, against backends that are wrong on purpose."""

import re
from pathlib import Path

import numpy as np
import pytest
from xdsl.dialects.builtin import StringAttr

from hfusion_py.backends.registry import BACKENDS
from hfusion_py.check import compare
from hfusion_py.dialect import vec

T = "tensor<64x64xf32>"
CHAIN = f"""func.func @f(%x: {T}) -> {T} {{
  %a = arith.mulf %x, %x : {T}
  %b = math.sin %a : {T}
  %c = arith.addf %b, %x : {T}
  %d = math.tanh %c : {T}
  return %d : {T}
}}"""
SUMS = """func.func @f(%x: tensor<256x16384xf32>) -> tensor<16384xf32> {
  %zero = arith.constant dense<0.0> : tensor<16384xf32>
  %k = arith.constant dense<1000.0> : tensor<256x16384xf32>
  %big = arith.mulf %x, %k : tensor<256x16384xf32>
  %sum = linalg.reduce { arith.addf } ins(%big : tensor<256x16384xf32>)
      outs(%zero : tensor<16384xf32>) dimensions = [0]
  return %sum : tensor<16384xf32>
}"""
STEPS = """func.func @f(%x: tensor<65536xf32>) -> tensor<65536xi32> {
  %k = arith.constant dense<100000.0> : tensor<65536xf32>
  %a = math.exp %x : tensor<65536xf32>
  %b = arith.mulf %a, %k : tensor<65536xf32>
  %c = arith.fptosi %b : tensor<65536xf32> to tensor<65536xi32>
  return %c : tensor<65536xi32>
}"""


@pytest.fixture
def faulty(monkeypatch):
    """Adds the backend `faulty`, which computes one function in place of another."""

    def install(old, new, only_fused=False):
        def build(module, entry, threads):
            for op in module.walk():
                matches = isinstance(op, vec.MapOp | vec.ReduceOp) and op.function == old
                if matches and not (only_fused and len(entry.function_type.outputs) > 1):
                    op.fun = StringAttr(new)
            return BACKENDS["numpy"].build(module, entry, threads)

        backend = BACKENDS["numpy"]._replace(name="faulty", build=build)
        monkeypatch.setitem(BACKENDS, "faulty", backend)

    return install


@pytest.mark.parametrize("batch", [1 << 26, 1])
def test_the_first_departing_op_is_named(shell, faulty, monkeypatch, batch):
    monkeypatch.setattr(compare, "_PROBED_ELEMENTS", batch)
    faulty("sin", "tan")
    x = np.zeros((64, 64), np.float32)
    x[3, 5] = x[40, 1] = 0.5
    np.save("x.npy", x)
    line = "hfusion run - -i x.npy --backend faulty --check -o out.npz"
    err = shell(line, CHAIN, status=1).err
    assert err.startswith("<stdin>:3:8: error: check failed")
    got, expected = re.search(r"\[3, 5\] it gives (\S+), and the reference (\S+)", err).groups()
    assert (float(got), float(expected)) == pytest.approx((np.tan(0.25), np.sin(0.25)))
    assert "out0 departs in 2 of 4,096 elements" in err
    assert not Path("out.npz").exists()
    assert "check passed" in shell(f"{line} --atol 0.01", CHAIN).out
    assert "check passed" in shell(f"{line} --rtol 0.1", CHAIN).out


def test_a_fault_that_needs_fusion_still_fails(shell, faulty):
    faulty("sin", "cos", only_fused=True)
    err = shell("hfusion run - --backend faulty --check", CHAIN, status=1).err
    assert err.startswith("<stdin>:5:8: error: check failed: out0 departs")


def test_a_wrong_write_to_a_memref_is_found(shell, faulty):
    faulty("add", "sub")
    text = """func.func @f(%a: memref<?xi64>, %b: memref<?xi64>) {
      linalg.add ins(%a, %b : memref<?xi64>, memref<?xi64>) outs(%b : memref<?xi64>)
      return
    }"""
    np.savez("in.npz", in0=[2**62 + 1], in1=[1])
    err = shell("hfusion run - -i in.npz --backend faulty --check", text, status=1).err
    assert err.startswith("<stdin>:2:7: error")
    assert f"gives {2**62}, and the reference {2**62 + 2}" in err


def test_small_values_do_not_hide_under_atol(shell, faulty):
    faulty("sin", "cos")
    line = "hfusion run -e 'sin(x) * 1e-4' --arg 'x: f16[99]' --backend faulty --check"
    assert "<formula>:1:1: error: check failed" in shell(line, status=1).err


def test_a_nan_is_no_number(shell, faulty):
    faulty("sin", "log")
    np.save("x.npy", np.zeros((64, 64), np.float32))
    line = "hfusion run - -i x.npy --backend faulty --check --atol 0.5"
    assert "gives -inf" in shell(line, CHAIN, status=1).err
    np.save("x.npy", np.full((64, 64), np.nan, np.float32))
    assert "4,096 NaN" in shell(line, CHAIN).out


@pytest.mark.parametrize(
    ("text", "line", "fault"),
    [(SUMS, 5, ("add", "maxf")), (STEPS, 3, ("exp", "expm1"))],
    ids=[0, 1],
)
def test_rounding_is_no_alarm_but_a_fault_is(shell, faulty, text, line, fault):
    out = shell("hfusion run - --check", text).out
    assert "check passed" in out
    if "amplifies rounding" in out:  # Where numpy's exp is exact, nothing differs.
        shell("hfusion run - --check --rtol 0 --atol 0", text, status=1)
    faulty(*fault)
    err = shell("hfusion run - --backend faulty --check", text, status=1).err
    assert err.startswith(f"<stdin>:{line}:")
