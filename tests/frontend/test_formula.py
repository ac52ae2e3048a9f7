"""The formula language, and random formulas against numpy."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.like_numpy import BACKENDS, DTYPES, assert_same, edge_values, sample

import hfusion_py as hf
from hfusion_py.frontend.formula.interpreter import formula_module

VARIABLES = {"x": sample("f4", (3, 4)), "n": sample("i2", 4), "p": 3, "alpha": object()}


def by_python(formula, variables):
    with np.errstate(all="ignore"):
        return eval(formula, {**vars(np), "np": np}, variables)


@pytest.mark.parametrize(
    "formula",
    [
        "where(x > 0, x, 0.01 * x)",
        "-x ** 2 + 2 ** -p ** 2 * x",
        "n - p - 1 << 1 | n & 3 ^ ~n",
        "x / 2 / 4 // 0.25 % 3",
        "(n + 1 > 2 * n) == (x != 0)",
        "n * 0x1F + 0b11 + 1_000 + .5 + 1. + 1e-3",
        "x * sqrt(2) + np.pi * e",
        "x[::-1, None, 1:3] + x[..., -1].sum(axis=0, keepdims=True)",
        "x.T.reshape(2, -1).astype(int8), x.shape[0] * n",
        "max(x, axis=(0, 1)) - clip(x, None, p,)",
        "concatenate((n, n * 2)), float32(n), x * float16(0.1)",
        "(x +  # a comment\n n)\n",
    ],
)
def test_means_what_python_means(formula):
    assert_same(hf.evaluate(formula, VARIABLES), by_python(formula, VARIABLES))


def test_named_values():
    x, n = VARIABLES["x"], VARIABLES["n"]
    assert_same(hf.evaluate("t = x * 2; y = t + 1\nz = t - 1;", VARIABLES), (x * 2 + 1, x * 2 - 1))
    assert_same(hf.evaluate("t = x * 2; x = t + 1; x, t", VARIABLES), (x * 2 + 1, x * 2))
    assert_same(hf.evaluate("q, r = divmod(n, 3)", VARIABLES), divmod(n, 3))
    assert_same(hf.evaluate("e = 2; sum = e * x", VARIABLES), 2 * x)
    assert_same(hf.evaluate("1 + 2"), np.int64(3))


def test_what_numpy_lacks():
    got = hf.evaluate("cast(erf(x) * 200, i8, 'floor', saturate=True)", {"x": [-3.0, 0.1]})
    assert_same(got, np.int8([-128, 22]))


def test_out():
    out = np.empty((3, 4), np.float32)
    assert hf.evaluate("x * p", VARIABLES, out=out) is out
    assert_same(out, VARIABLES["x"] * 3)


@pytest.mark.parametrize(
    ("formula", "place", "words"),
    [
        ("x + y", (1, 5), "unknown name 'y'"),
        ("t = x\ny = tanhh(t)", (2, 5), "did you mean 'tanh'"),
        ("alpah * x", (1, 1), "did you mean 'alpha'"),
        ("1 + unique(x)", (1, 5), "not supported"),
        ("x if p else n", (1, 3), "where(condition"),
        ("x > 0 and n", (1, 7), "(a) & (b)"),
        ("x > 0 & x < 1", (1, 11), "with the brackets"),
        ("max(x, 0)", (1, 1), "maximum(a, b)"),
        ("exp(x, x)", (1, 1), "takes 1 argument"),
        ("x + exp", (1, 3), "not a function"),
        ("2(x)", (1, 1), "write * to multiply"),
        ("2 x", (1, 3), "operator"),
        ("x += 1", (1, 4), "y = y + x"),
        ("x + 1 = 2", (1, 3), "only a name"),
        ("(x + 1", (1, 7), "close the bracket"),
        ("", (1, 1), "ends too soon"),
        ("x $ 1", (1, 3), "unexpected character"),
        ("x + 1__0", (1, 5), "not a number"),
        ("x + x.T", (1, 3), "do not broadcast"),
        ("n + 99999", (1, 3), "out of bounds for int16"),
        ("x + 1 / 0", (1, 7), "division by zero"),
        ("x.__class__", (1, 3), "no attribute"),
        ("x.trace", (1, 3), "not supported"),
        ("np.load('a')", (1, 4), "not supported"),
        ("'a' * 9", (1, 5), "not a str"),
        ("sum(x, axis=0, axis=1)", (1, 1), "named twice"),
        ("split(x[:0], 10 ** 9)", (1, 1), "more arrays"),
        ("9 ** 9 ** 9", (1, 3), "limit of 4096 bits"),
        ("(" * 101 + "x" + ")" * 101, (1, 101), "limit of 100"),
        ("x" + "+x" * 5000, (1, 10001), "limit of 10000 tokens"),
        (" " * 100_001, (1, 1), "limit of 100000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors(formula, place, words):
    with pytest.raises(hf.HFusionError) as caught:
        hf.evaluate(formula, VARIABLES)
    assert words in str(caught.value)
    assert caught.value.location == ("<formula>", *place)


def test_long_chains_need_no_recursion():
    assert_same(hf.evaluate("-" * 3000 + "1" + "+1" * 3000), np.int64(3001))


def test_formula_module():
    module = formula_module("y = sign(x) * abs(x) ** p", ["x: f16[?]", "p: f16"], "f.txt")
    assert "(%x: tensor<?xf16>, %p: f16) -> tensor<?xf16>" in hf.to_text(module)
    assert "<sign>" not in hf.to_text(module)
    assert_same(hf.compile(module)(np.float16([-3, 2]), 2.0), np.float16([-9, 4]))
    with pytest.raises(hf.HFusionError, match=r"f\.txt:1:5: error: unknown name 'q'"):
        formula_module("x + q", ["x: f16[?]"], "f.txt")
    for arguments in (["x"], ["x: f17"], ["x: f16", "x: f16"]):
        with pytest.raises(hf.HFusionError):
            formula_module("x", arguments)


# Only functions that are exact, so that any difference from numpy is a fault. The sign of a zero
# from maximum or minimum depends on numpy's build, hence their + 0.
OPERATORS = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "<", ">=", "==", "!="]
FORMS = [
    *(f"({{}} {symbol} {{}})" for symbol in OPERATORS),
    *(f"{name}({{}})" for name in ("-", "~", "abs", "sign", "floor", "rint", "sqrt", "isnan")),
    *(f"({name}({{}}, {{}}) + False)" for name in ("maximum", "minimum", "fmod")),
    *(f"({{}}).astype({name})" for name in ("float32", "float16", "bool")),
    "where({}, {}, {})",
    "(clip({}, {}, {}) + False)",
    "({}) ** 2",
    "(max({}, keepdims=True) + False)",
    "sum({} > 0, axis=-1, keepdims=True)",
    "({})[..., ::-1]",
]


@st.composite
def formulas(draw, depth):
    """The first operand is always an array."""
    if depth == 0:
        return draw(st.sampled_from("abc"))
    form = draw(st.sampled_from(FORMS))
    smaller = st.integers(0, depth - 1).flatmap(formulas)
    others = st.one_of(smaller, st.sampled_from(["p", "2", "(-3)", "0.5", "0", "True"]))
    return form.format(draw(formulas(depth - 1)), *(draw(others) for _ in range(2)))


@st.composite
def arrays(draw, shape):
    random = np.random.default_rng(draw(st.integers(0, 99)))
    return random.choice(edge_values(draw(st.sampled_from(DTYPES))), shape)


@settings(
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.integers(1, 3).flatmap(formulas),
    st.fixed_dictionaries(
        {
            "a": arrays((5, 9)),
            "b": arrays((9,)),
            "c": arrays((5, 1)),
            "p": st.sampled_from([3, -1, 0.1, np.float32(2), np.uint8(3)]),
        }
    ),
)
def test_random_formulas_equal_numpy(formula, variables):
    try:
        expected = by_python(formula, variables)
    except (TypeError, OverflowError):
        with pytest.raises(hf.HFusionError):
            hf.evaluate(formula, variables)
        return
    for backend in BACKENDS:
        assert_same(hf.evaluate(formula, variables, backend=backend), expected)
        jitted = hf.jit(lambda **given: by_python(formula, given), backend=backend)
        assert_same(jitted(**variables), expected)
