"""The numpy backend's tile routines against the reference, in every layout and with scalars."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numerics.tiles import call, garbage, run, tile_routine
from support import accuracy
from support.accuracy import FUNCTION_CASES, TYPE_PAIRS, assert_accurate, assert_same

from hfusion_py.backends.numpy.routines import (
    UNKNOWN_SCALAR,
    cast_routine,
    map_routine,
    reduce_routine,
)
from hfusion_py.backends.numpy.routines.log1p import LOG1P
from hfusion_py.numerics.casts import cast
from hfusion_py.numerics.elements import BF16, ELEMENTS, F16, F32, I1, I8, I32
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.functions import FUNCTIONS, evaluate
from hfusion_py.numerics.reductions import REDUCERS, accumulator, reduce

BINARY_CASES = [case for case in FUNCTION_CASES if FUNCTIONS[case[0]].arity > 1]
REDUCER_CASES = [
    (name, element)
    for name, element in FUNCTION_CASES
    if name in REDUCERS and accumulator(name, element) == element
]


LAYOUTS = (
    lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    lambda array: np.flip(np.flip(array).copy()),
    lambda array: array.T.copy().T,
)


def assert_layout_is_immaterial(routine, ins, result):
    ins = [np.resize(operand, (9, 71)) for operand in ins]
    expected = run(routine, ins, result)
    for layout in LAYOUTS:
        assert_same(run(routine, [layout(operand) for operand in ins], result), expected, *ins)
        assert_same(call(routine, ins, layout(garbage((9, 71), result.dtype))), expected, *ins)
    for place, operand in enumerate(ins):
        if operand.dtype == result.dtype:
            copies = [operand.copy() for operand in ins]
            assert_same(call(routine, copies, copies[place]), expected, *ins)
        for part in (operand[:1], operand[:, :1]):
            spread = np.broadcast_to(part, operand.shape).copy()
            before, after = ins[:place], ins[place + 1 :]
            actual = call(routine, [*before, part, *after], garbage((9, 71), result.dtype))
            assert_same(actual, run(routine, [*before, spread, *after], result), *before, part)
    for index in (np.s_[0, 1, ...], np.s_[2, 5:6], np.s_[3:4, 7:8]):
        assert_same(run(routine, [operand[index] for operand in ins], result), expected[index])


@pytest.mark.parametrize(("name", "element"), FUNCTION_CASES, ids=str)
def test_map(name, element):
    routine, result = tile_routine(name, element), FUNCTIONS[name].result(element)
    special, tame, whole = accuracy.operand_sets(name, element, count=10_000)
    for ins in (special, tame, whole):
        assert_accurate(name, run(routine, ins, result), evaluate(name, *ins), *ins)
    assert_layout_is_immaterial(routine, tame, result)
    assert_layout_is_immaterial(routine, special, result)


@pytest.mark.parametrize(("name", "element"), BINARY_CASES, ids=str)
def test_map_with_a_scalar(name, element):
    function = FUNCTIONS[name]
    special = accuracy.special_values(element)
    tame = accuracy.tame_values(element, 40, np.random.default_rng(1))
    condition = [np.resize([True, False, False], 40)] if name == "select" else []
    condition = [tame[::-1].copy()] if name == "fma" else condition
    for tile, index, place in itertools.product(
        (np.resize(special, 40), tame), range(len(special)), (-1, -2)
    ):
        ins = [*condition, tile, tile]
        ins[place] = special[index, ...]
        expected = evaluate(name, *ins)
        for known in (ins[place], UNKNOWN_SCALAR):
            scalars = [known if operand.ndim == 0 else None for operand in ins]
            actual = run(map_routine(name, element, scalars), ins, function.result(element))
            assert_accurate(name, actual, expected, *ins)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "maxf", "vlt"])
@pytest.mark.parametrize("element", [F16, BF16], ids=str)
def test_every_finite_half_with_a_scalar(name, element):
    values = accuracy.domain(element, 0, None)
    with np.errstate(invalid="ignore"):
        values = values[np.abs(values.astype(np.float32)) < 200]
    number = np.array(0.3, element.dtype)
    for ins, known in itertools.product(
        ([values, number], [number, values]), (number, UNKNOWN_SCALAR)
    ):
        routine = map_routine(name, element, [None if x.ndim else known for x in ins])
        assert_same(run(routine, ins, FUNCTIONS[name].result(element)), evaluate(name, *ins), *ins)


@pytest.mark.parametrize("name", ["div", "mod", "floordivsi", "ceildivsi", "modui", "ceildivui"])
@pytest.mark.parametrize("element", [e for e in ELEMENTS.values() if e.is_int], ids=str)
def test_division_with_no_zero_divisor(name, element):
    for x, y in accuracy.operand_sets(name, element):
        ins = [x[y != 0], y[y != 0]]
        assert_same(run(tile_routine(name, element), ins, element), evaluate(name, *ins), *ins)


@pytest.mark.parametrize("name", ["maxnumf", "minnumf"])
def test_zeros_are_ordered_with_no_nan_about(name):
    ins = [np.float32([0.0, -0.0, 0.0, -0.0] * 9), np.float32([0.0, 0.0, -0.0, -0.0] * 9)]
    assert_same(run(tile_routine(name, F32), ins, F32), evaluate(name, *ins), *ins)


def test_power_of_a_lone_half_is_not_sqrt():
    for shape in ((), (1,), (1, 1)):
        for base, expected in ((-np.inf, np.inf), (-0.0, 0.0)):
            ins = [np.full(shape, base, np.float32), np.full(shape, 0.5, np.float32)]
            actual = run(tile_routine("powf", F32), ins, F32)
            assert_same(actual, np.full(shape, expected, np.float32))


@pytest.mark.parametrize(("source", "to"), TYPE_PAIRS, ids=str)
def test_cast(source, to):
    inputs = accuracy.cast_inputs(source)
    rules = accuracy.cast_rules(source, to)
    for rule, x in itertools.product(rules, inputs):
        assert_same(run(cast_routine(source, to, rule), [x], to), cast(x, to, rule), x)
    for rule in (rules[0], rules[-1]):
        assert_layout_is_immaterial(cast_routine(source, to, rule), [inputs[1]], to)


@pytest.mark.parametrize(("source", "to"), [p for p in TYPE_PAIRS if p[0].bits >= 32], ids=str)
def test_cast_guards_hold_for_each_value_alone(source, to):
    """In a tile, one value out of range sends the others down the slow path with it."""
    values = np.concatenate([accuracy.special_values(source), accuracy.cast_inputs(source, 8)[-1]])
    for rule in accuracy.cast_rules(source, to)[:4]:
        routine = cast_routine(source, to, rule)
        actual = np.concatenate([run(routine, [x], to) for x in values.reshape(-1, 1)])
        assert_same(actual, cast(values, to, rule), values)


@pytest.mark.parametrize("half", [F16, BF16], ids=str)
def test_halves_round_trip_and_round_at_every_tie(half):
    values = accuracy.domain(half, 0, None)
    values = values[np.isfinite(cast(values, F32, CastRule()))]
    wide = run(cast_routine(half, F32, CastRule()), [values], F32)
    assert_same(wide, values.astype(np.float32), values)
    ordered = np.sort(wide).astype(np.float64)
    ties = ((ordered[1:] + ordered[:-1]) / 2).astype(np.float32)
    for x in (wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)):
        assert_same(run(cast_routine(F32, half, CastRule()), [x], half), x.astype(half.dtype), x)


def run_reduction(routine, tile, axes, layout=np.asarray):
    shape = [1 if axis in axes else size for axis, size in enumerate(tile.shape)]
    out = layout(garbage(shape, tile.dtype))
    temps = [garbage(tile.shape, dtype) for dtype in routine.temps]
    with np.errstate(all="ignore"):
        routine.call(np.broadcast_to(tile, tile.shape), axes, out, *temps)
    return out.squeeze(axes)


REDUCTIONS = [
    ((50, 8), (1,)),
    ((3, 301), (1,)),
    ((301, 5), (0,)),
    ((4, 37, 3), (1,)),
    ((11, 3, 13), (0, 2)),
    ((13, 17), (0, 1)),
    ((130, 1), (0,)),
    ((5, 1), (1,)),
    ((1, 1), (0, 1)),
    ((7, 3), ()),
]


@pytest.mark.parametrize(("name", "element"), REDUCER_CASES, ids=str)
def test_reduce(name, element):
    rng = np.random.default_rng(0)
    routine = reduce_routine(name, element)
    rounds = element.is_float and name in ("add", "mul")
    for shape, axes in REDUCTIONS:
        tame = accuracy.tame_values(element, np.prod(shape), rng).reshape(shape)
        if rounds:
            tiles = [1 + tame / 1000]
        else:
            special = accuracy.special_values(element)
            mostly_one_zero = [rng.choice(special[:2], shape, p=[p, 1 - p]) for p in (0.02, 0.98)]
            tiles = [tame, rng.choice(special, shape), *mostly_one_zero]
        for tile in tiles:
            actual, expected = run_reduction(routine, tile, axes), reduce(name, tile, axes)
            if rounds:
                np.testing.assert_allclose(actual, expected, rtol=50 * np.finfo(tile.dtype).eps)
            else:
                assert_same(actual, expected)
            for layout in LAYOUTS:
                assert_same(run_reduction(routine, layout(tile), axes, layout), actual)


@pytest.mark.parametrize(("shape", "axis"), [((1, 1 << 18), 1), ((1 << 17, 2), 0)])
def test_long_sums_stay_accurate(shape, axis):
    total = run_reduction(reduce_routine("add", F32), np.full(shape, 0.1, np.float32), (axis,))
    np.testing.assert_allclose(total, 0.1 * shape[axis], rtol=1e-6)


def test_a_sum_of_negative_zeros_is_positive():
    for shape, axes in REDUCTIONS:
        total = run_reduction(reduce_routine("add", F32), np.full(shape, -0.0, np.float32), axes)
        assert not np.signbit(total).any()


def common_steps():
    for name in ("erf", "exp", "relu", "maxf", "powf", "select", "add", "tanh"):
        for element in (F32, F16, BF16):
            operands = [I1] * (name == "select") + [element] * min(FUNCTIONS[name].arity, 2)
            yield tile_routine(name, element), operands, element
    for source, to in ((F16, F32), (F32, F16), (BF16, F32), (F32, BF16), (F32, I8), (F32, I32)):
        yield cast_routine(source, to, CastRule(saturate=True)), [source], to


def test_common_steps_allocate_no_tile():
    size, rng = 1 << 17, np.random.default_rng(0)
    for routine, operands, result in common_steps():
        ins = [np.abs(accuracy.tame_values(element, size, rng)) for element in operands]
        arrays = [*ins, *(np.empty(size, dtype) for dtype in (result.dtype, *routine.temps))]
        with np.errstate(all="ignore"):
            routine.call(*arrays)  # fills any table
            tracemalloc.start()
            routine.call(*arrays)
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        assert peak < size


def test_log1p_where_numpy_has_no_simd():
    special = [0.0, -0.0, -1, -2, np.inf, np.nan, 1e-45, 3e38]
    usual = [*np.linspace(-0.9999, 3, 40_000), *np.geomspace(1e-12, 1e29, 40_000)]
    for values in usual, special + usual:
        x = np.array(values, np.float32)
        assert_accurate("log1p", run(LOG1P, [x], F32), evaluate("log1p", x), x)
        assert_layout_is_immaterial(LOG1P, [x], F32)
