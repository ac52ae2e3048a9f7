"""Operators of several variants: what they take, what they share, and their projects' tests."""

import json
import math
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from random import Random

import ml_dtypes
import numpy as np
import operator_programs
import pytest
from driver import Skipped
from support.operators import (
    OnModel,
    decay,
    decay_operator,
    traced,
    update_each,
    update_each_operator,
)

import hfusion_py as hf
from hfusion_py.backends.ascendc.signature import Parameter, Result, Signature, Variant
from hfusion_py.cli import main
from hfusion_py.operators import check
from hfusion_py.operators.build import build_operator
from hfusion_py.operators.package import write_package

FLOATS = np.float16, ml_dtypes.bfloat16, np.float32


@pytest.fixture(scope="module")
def decaying():
    return decay_operator()


@pytest.fixture(scope="module")
def updating():
    return update_each_operator()


def text_of(files, ending):
    return next(text for path, text in files.items() if path.endswith(ending))


def test_ranks_and_dtypes_share_their_kernels(decaying):
    facts, files = decaying.to_dict(), decaying.files()
    assert facts["schema"] == (
        "decay(Tensor x, Tensor? bias=None, float rate=0.999, int steps=1,"
        ' *, str mode="a\\"b") -> Tensor'
    )
    assert (facts["variants"], facts["tiling_keys"]) == (24, 12)
    assert (
        text_of(files, "_kernel.h").count("template <typename T>\nclass ") == facts["kernels"] == 4
    )
    definition = files["op_host/decay_custom.cpp"]
    assert definition.count("OP_ADD(") == 1 and "SetTilingKey(" in definition
    assert definition.count("DataType({ge::DT_FLOAT16, ge::DT_BF16, ge::DT_FLOAT})") == 2


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_variant_computes_the_function(decaying, dtype):
    x = np.linspace(-3, 3, 6000).astype(dtype).reshape(30, 200)
    for given in x, x.T, x[0], x[:0], x[:1, :1]:
        for rest in (), (np.float32(2),), (None, 0.999, 20), (np.float32(-1), 0.0):
            got, wanted = decaying(given, *rest), decay(given, *rest)
            assert got.dtype == dtype
            np.testing.assert_array_equal(got, wanted)


def test_a_refusal_says_what_is_taken(decaying):
    x = np.ones(4, np.float32)
    for args, kwargs in [
        ((x.astype(np.int32),), {}),
        ((x[None, None],), {}),
        ((x,), {"mode": "b"}),
    ]:
        with pytest.raises(hf.HFusionError, match=r"x: f16\|bf16\|f32\[\?, \?\], where") as caught:
            decaying(*args, **kwargs)
        assert f"{list(args[0].shape)}, bias=None, rate=0.999" in caught.value.hint
    for args, says in [
        ((), "x is missing"),
        ((x, None, 0.5, 1, "a"), "too many arguments"),
        ((x, None, "fast"), "rate must be of the type float"),
        ((x, None, 0.5, 2**63), "does not fit"),
    ]:
        with pytest.raises(hf.HFusionError, match=says):
            decaying(*args)


def test_lists_in_place_arguments_and_constants(updating):
    for length, dtype, rest in (
        (1, np.float32, ()),
        (2, np.float32, (3,)),
        (2, np.float16, (None, [2.0])),
    ):
        xs, ys = (
            [np.arange(18 + 2 * n, dtype=dtype)[::2] * k for n in range(length)] for k in (1, -2)
        )
        xs = [np.repeat(x, 2)[::2] for x in xs]
        before = [x.copy() for x in xs]
        np.testing.assert_equal(
            updating(xs, ys, [2, 5], *rest), update_each(before, ys, [2, 5], *rest)
        )
        np.testing.assert_equal(xs, before)
    with pytest.raises(hf.HFusionError, match=r"shapes of xs\[0\] and ys\[0\] differ"):
        updating(xs, ys[::-1], [1])
    with pytest.raises(hf.HFusionError, match="overlaps"):
        updating(xs, xs, [1])
    files = updating.files()
    assert re.findall(
        r'Input\("(\w+)"\)\s+.ParamType\((\w+)', files["op_host/update_each_custom.cpp"]
    ) == [
        ("xs", "DYNAMIC"),
        ("ys", "DYNAMIC"),
    ]
    assert updating.to_dict()["kernels"] <= 3  # The tensors of a list share theirs.


EXPRESSIONS = [
    *("a // b", "a % b", "-a // b * b", "a - (b - a)", "a / b", "r // b", "r % b", "a**2", "b**-a"),
    *(
        "round(r)",
        "int(r)",
        "floor(r) + math.ceil(r)",
        "max(a, r, 1)",
        "min(a, b)",
        "abs(b) + abs(r)",
    ),
    *("a >> 1 & 6 | 1 << 40", "a < b < 9", "not a or b > 2", "b in (3, -4)", "sqrt(abs(r)) ** a"),
    *("k == 0", "k != 0", "k is None or k > 1", "k if k else -1", "1 if b > 0 else 2.5"),
    *(
        "sizes[-1] * len(sizes)",
        "sizes == [4, 5]",
        "x.shape == sizes",
        "x.shape[-1] + x.numel() * x.ndim",
    ),
    *("word != 'é?\"??/'", "r < inf and not isnan(r)", "r - -1.5"),
]


def test_the_tiling_function_computes_as_python_does():
    count = len(EXPRESSIONS)
    names, types = ", ".join(f"%v{n}" for n in range(count)), ", ".join(["f32"] * count)
    arguments = ", ".join(f"%v{n}: f32" for n in range(count))
    text = (
        f"func.func @f(%x: tensor<?x?xi8>, {arguments}) -> ({types}) {{ return {names} : {types} }}"
    )
    types = {
        "x": "Tensor",
        "a": "int",
        "b": "int",
        "r": "float",
        "k": "int?",
        "sizes": "int[]",
        "word": "str",
    }
    results = [Result(f"v{n}", "float") for n in range(count)]
    signature = Signature("f", [Parameter(*pair) for pair in types.items()], results)
    operator = build_operator(signature, [Variant(hf.parse(text), ["x", *EXPRESSIONS])])

    class Tensor:
        shape, ndim, numel = [4, 5], 2, lambda self: 20

    for values in [
        (7, 3, 2.5, None, [4, 5], "é"),
        (-7, 3, -3.5, 0, [4], 'é?"??/'),
        (0, -4, 1e9, 2, [5, 4], ""),
        (6, -4, -0.25, 1, [4, 5, 6], "a"),
    ]:
        scope = {**vars(math), "math": math, **dict(zip(types, (Tensor(), *values), strict=True))}
        got = operator(np.zeros((4, 5), np.int8), *values)
        for expression, value in zip(EXPRESSIONS, got, strict=True):
            assert value == np.float32(eval(expression, scope)), (expression, values)
    for values in (1, 0, 1.0, 1, [1], ""), (1, 1, math.nan, 1, [1], ""), (1, 1, 1.0, 1, [], ""):
        with pytest.raises(hf.HFusionError, match="no variant takes"):  # Python would raise.
            operator(np.zeros((4, 5), np.int8), *values)


def test_integers_are_exact_or_refused():
    def hashed(x, n=3, k=1):
        return x * (n**3 % 7 + 3**k % 5 + k * 6364136223846793005 % 11), np.clip(x, 0, k * n % 256)

    operator, x = traced(hashed, "x: i8[?]"), np.int8([1, -2, 5])
    np.testing.assert_equal(operator(x, 300035), hashed(x, 300035))  # No double holds this cube.
    for args in (2**21 + 1, 1), (3, 2), (200, 1):  # Two outgrow 64 bits, and one outgrows i8.
        with pytest.raises(hf.HFusionError, match="no variant takes"):
            operator(x, *args)


def test_results_have_the_functions_names():
    def norm(x, residual):
        x = x + residual
        rstd = 1 / np.sqrt((x * x).mean(-1, keepdims=True))
        tmp = x * rstd
        return tmp.astype(x.dtype), rstd, x, -x

    operator = traced(norm, "x: f32[?, 40]", "residual: f32[?, 40]")
    files = operator.files()
    names = re.findall(r'Output\("(\w+)"', files["op_host/norm_custom.cpp"])
    assert names == ["tmp", "rstd", "x_out", "out3"]
    assert "rstdQueue" in text_of(files, "_kernel.h")
    x = np.arange(1, 121, dtype=np.float32).reshape(3, 40)
    for got, wanted in zip(operator(x, x), norm(x, x), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5)


def test_an_unrolled_recipe_is_printed_as_a_loop():
    operator = traced(lambda x, p: x**p, "x: i32[?]", "p: i32[?]")
    kernel = text_of(operator.files(), "_kernel.h")
    assert "+ turn)" in kernel and kernel.count("ShiftLeft(") < 5
    p = np.int32([0, *(2**bit + 1 for bit in range(31))])
    np.testing.assert_equal(operator(np.full(32, 3, np.int32), p), np.int32(3) ** p)


def test_a_variant_whose_sizes_do_not_fit_passes_the_call_on():
    def add(x, y):
        return x + y

    operator = traced(add, "x: f32[?, ?]", "y: f32[?, ?]|[1, ?]|[?, 1]")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    for y in x, x[:1], x[:, :1]:
        np.testing.assert_equal(operator(x, y), x + y)
    with pytest.raises(hf.HFusionError, match=r"shapes of x and y differ"):
        operator(x, x[:2])


def test_any_rank_costs_neither_kernels_nor_host_code():
    def scale(x, weight):
        return x * weight

    operator = traced(scale, "x: f32[..., n]", "weight: f32[n]")
    plan = operator.files()["op_host/scale_custom_plan.h"]
    assert "MatchesRanks(call.x, DType::F32, 2, 8)" in plan and plan.count("Passes(") == 2
    weight = np.float32([1, 2, 3])
    for rank in range(8):
        x = np.arange(3 * 2**rank, dtype=np.float32).reshape([2] * rank + [3])
        np.testing.assert_equal(operator(x, weight), x * weight)
    for wrong, says in (
        (x[None], "no variant"),
        (x[..., :2], r"x.shape\[-1\] and weight.shape\[0\]"),
    ):
        with pytest.raises(hf.HFusionError, match=says):
            operator(wrong, weight)


def test_a_template_may_hold_helper_objects_of_its_type():
    def differences(x):
        return x[:, 1:] - x[:, :-1], x[:, ::3] * 2

    operator = traced(differences, "x: f16|f32[?, ?]")
    for dtype in np.float16, np.float32:
        x = np.arange(7 * 100, dtype=dtype).reshape(7, 100)
        np.testing.assert_equal(operator(x), differences(x))


def test_stored_cases_pass_and_can_fail(decaying, updating):
    for operator in decaying, updating:
        cases = json.loads(operator.files()["test/cases.json"])["cases"]
        assert len(cases) == operator.to_dict()["variants"]
        assert [check.check(case, OnModel(operator)) for case in cases] == [""] * len(cases)
    cases[0]["arguments"]["counts"][-1] += 1
    assert "result 0 has" in check.check(cases[0], OnModel(updating))
    wanted = check.summary(x := np.ones(5000))
    x[1] = 0  # No sample sees it.
    assert "sum of magnitudes" in check.fault(check.summary(x), wanted, 1e-4, 1e-5)


def test_the_printed_test_runs_the_custom_operator_on_the_model(tmp_path):
    """Through the project's own OpDef, InferShape, InferDataType, Tiling and kernel entry."""

    def pick(x, bias=None, rate=0.999, *, wide=False):
        y = (x if bias is None else x + bias) * (1 - rate)
        return y.astype(np.float32) if wide else y, x.sum()

    picking = traced(pick, "x: f16[?]", "bias: f16[?]|None", "wide = True|False")
    for name, operator in ("pick", picking), ("update", update_each_operator()):
        operator.write(tmp_path / name)
        stored = json.loads((path := tmp_path / name / "test/cases.json").read_text())
        path.write_text(json.dumps(stored | {"cases": stored["cases"][::-3]}))
        command = [sys.executable, tmp_path / name / "test/check.py", "--model"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert re.search(r"(\d) of \1 variants passed", done.stdout), done.stdout + done.stderr


def test_large_fixed_sizes_cost_nothing_until_the_test_runs():
    operator = traced(lambda x: x.max(-1), "x: f16[1024, 1024]")
    (case,) = json.loads(operator.files()["test/cases.json"])["cases"]
    assert "expected" not in case and case["estimate"] > 0
    assert check.check(case, OnModel(operator)) == ""


@pytest.mark.parametrize("target", ["ascend910b", "ascend310p"])
def test_a_project_has_no_unused_helper(target):
    files = traced(
        lambda x: x - x.max(-1, keepdims=True), "x: f16|f32[?, ?]", target=target
    ).files()
    code = {
        x: re.sub("//.*", "", text)
        for x, text in files.items()
        if x.endswith((".h", ".cpp", ".asc"))
    }
    everything = "".join(code.values())
    for path, text in code.items():
        if "hfusion_" in path:
            assert re.search(rf'#include "[\w./]*{Path(path).name}"', everything), path
            for name in re.findall(r"^(?:__aicore__ )?inline .*?(\w+)\(", text, re.MULTILINE):
                assert len(re.findall(rf"\b{name}\b", everything)) > 1, (path, name)
    assert ("op_kernel/hfusion_tails.h" in files) == (target == "ascend310p")
    assert "op_kernel/hfusion_table.h" not in files


def power(dtype):
    return hf.jit(lambda x, p: x**p).trace(f"{dtype}[?]", hf.Spec(dtype))


def test_modules_become_one_operator():
    files = hf.emit_ascendc([power("f16"), power("f32"), power("i32")], name="power")
    assert 'm.def("power(Tensor x, float p) -> Tensor");' in files["direct/power_custom_torch.cpp"]
    assert "`x: i32[?], where p == int(p)`" in files["README.md"]
    assert files["op_kernel/power_custom_kernel.h"].count("\nclass ") == 2  # Floats share one.
    assert 'm.def("run(' in text_of(hf.emit_ascendc(power("f16")), "_torch.cpp")
    for other, says in [
        (
            hf.jit(lambda y, p: y).trace("f32[?]", hf.Spec("f32")),
            r"takes \(y, p\), and the first \(x, p\)",
        ),
        (hf.jit(lambda x, p: (x, x + p)).trace("f32[?]", hf.Spec("f32")), "2 result"),
        (
            hf.jit(lambda x, p: x + p).trace("f32[?]", "f32[?]"),
            "a tensor in one variant and a number",
        ),
        (power("f16"), "already takes"),
    ]:
        with pytest.raises(hf.HFusionError, match=says) as caught:
            hf.emit_ascendc([power("f16"), other])
        assert caught.value.location


def test_a_function_may_call_another_and_be_named_like_a_helper():
    text = """
    func.func @inner(%x: tensor<8xf32>) -> tensor<8xf32> {
      %y = arith.negf %x : tensor<8xf32>
      return %y : tensor<8xf32>
    }
    func.func @hfusion_tile(%x: tensor<8xf32>) -> tensor<8xf32> {
      %y = call @inner(%x) : (tensor<8xf32>) -> tensor<8xf32>
      return %y : tensor<8xf32>
    }"""
    assert '"expected"' in hf.emit_ascendc(text)["test/cases.json"]
    x = np.arange(8, dtype=np.float32)
    np.testing.assert_equal(hf.compile(text, backend="ascendc-sim")(x), -x)


FUNCTIONS = """
import numpy as np
def total(x, /, scale=2.0, *, axis=-1, cast=np.float32):
    return x.astype(cast).sum(axis) * scale
if __name__ == "__main__":
    raise SystemExit
"""


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        (["-e", "x >> 1", "--arg", "x: i8|u8[?]"], 0, "`x: i8|ui8[?]`"),
        (
            ["-e", "x + y", "--arg", "x: f16|f32[?]", "--arg", "y: f16|f32|i8[?]"],
            1,
            "x has 2 dtypes and y has 3",
        ),
        (["-e", "x", "--arg", "x: f16[?]|f32[?]"], 1, "cannot read the type"),
        (
            ["ops.py:total", "--arg", "x: f16[?, ?]", "--arg", "axis = 0|-1"],
            0,
            "float scale=2.0, *, int axis=-1)",
        ),
        (["ops.py:total"], 1, "nothing says what 'x' is"),
        (["ops.py:total", "--arg", "x: f16[?]", "--arg", "axes = 0"], 1, "did you mean 'axis'"),
        (["ops.py:totl"], 1, "did you mean 'total'"),
        (["ops.py"], 1, "write ops.py:FUNCTION"),
        (["broken.py:f"], 1, "broken.py:1:1: error: importing broken.py raised ZeroDivisionError"),
        (["a.mlir", "--name", "both", "b.mlir"], 0, "both(Tensor x, float p) -> Tensor"),
        (["a.mlir", "ops.py:total"], 2, "comes alone"),
    ],
)
def test_the_command_line(words, status, says, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("ops.py").write_text(FUNCTIONS)
    Path("broken.py").write_text("1 / 0")
    for name, dtype in ("a", "f16"), ("b", "f32"):
        Path(f"{name}.mlir").write_text(hf.to_text(power(dtype)))
    assert main(["emit", *words]) == status
    assert says in "".join(capsys.readouterr())


def test_what_a_package_refuses(decaying, tmp_path):
    other = traced(lambda x: -x, "x: f32[?]", target="ascend950")
    for operators, name, says in [
        ([decaying], "my-ops", "cannot name a package"),
        ([], "ops", "at least one"),
        ([decaying, decaying], "ops", "would have one name"),
        ([decaying, other], "ops", "one chip"),
    ]:
        with pytest.raises(hf.HFusionError, match=says):
            write_package(tmp_path, operators, name=name)
    assert not any(tmp_path.iterdir())


def test_a_random_operator():
    """The first short one that is taken, since every kernel costs a build."""
    for lines in map(operator_programs.draw, map(Random, range(200))):
        if len(lines) <= 11 and "'as_custom_operator': False" in lines[-1]:
            with suppress(Skipped):
                return operator_programs.check(lines)
    pytest.fail("the generator draws no short operator")


def test_an_operator_that_checks_indices_after_a_write_has_a_case():
    def store(keys, values, slots, key_cache, value_cache):
        key_cache[slots], value_cache[slots] = keys, values

    module = hf.jit(store).trace(*["f32[n,64]"] * 2, "i32[n]", *["f32[512,64]"] * 2)
    (case,) = json.loads(hf.emit_ascendc(module)["test/cases.json"])["cases"]
    assert case["expected"]
    assert case["estimate"] > 0
