"""Every function, cast and reduction, in kernels of one op, against the function table."""

import ml_dtypes
import numpy as np
import pytest
from support import accuracy
from xdsl.ir import Block

import hfusion_py as hf
from hfusion_py.dialect import vec
from hfusion_py.lowering.builder import VecBuilder
from hfusion_py.numerics.casts import cast, cast_fault
from hfusion_py.numerics.elements import BY_DTYPE, ELEMENTS, F32, F64
from hfusion_py.numerics.functions import FUNCTIONS, evaluate
from hfusion_py.numerics.reductions import REDUCERS, accumulator, reduce

each_element = pytest.mark.parametrize("element", ELEMENTS.values(), ids=str)
WHOLE_VECTORS = 64


def run(formula, inputs, reduced=()):
    """`formula(builder, *tiles)` gives a list of tiles; this gives their arrays."""
    from hfusion_py.backends.native import compile_launch

    rows, columns = inputs[0].shape
    block = Block(arg_types=[vec.BufferType(BY_DTYPE[array.dtype]) for array in inputs])
    builder, outputs = VecBuilder(block), []
    tiles = [builder.load(buffer, vec.View(0, (columns, 1))) for buffer in block.args]
    strides = {(): (columns, 1), (0,): (0, 1), (1,): (1, 0)}[reduced]
    for value in formula(builder, *tiles):
        element = builder.element(value)
        buffer = block.insert_arg(vec.BufferType(element), len(block.args))
        builder.insert(vec.StoreOp(value, buffer, vec.View(0, strides)))
        outputs.append(np.empty(np.delete([rows, columns], list(reduced)), element.dtype))
    compile_launch([vec.KernelOp("k", [rows, columns], reduced, block)], 1)(())(*inputs, *outputs)
    return outputs


def one_row(arrays):
    joined = np.concatenate(arrays)
    return np.resize(joined, (1, len(joined) + -len(joined) % WHOLE_VECTORS))


def check_functions(names, operands):
    results = run(lambda builder, *tiles: [builder.apply(n, *tiles) for n in names], operands)
    for name, result in zip(names, results, strict=True):
        try:
            accuracy.assert_accurate(name, result, evaluate(name, *operands), *operands)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


@each_element
@pytest.mark.parametrize("arity", [1, 2, 3])
def test_functions_are_accurate(cpu, element, arity):
    names = [n for n, row in FUNCTIONS.items() if row.arity == arity and row.accepts(element)]
    batch = 1 if arity == 3 else 12  # select and fma take different operands
    for start in range(0, len(names), batch):
        sets = accuracy.operand_sets(names[start], element)
        operands = [one_row(parts) for parts in zip(*sets, strict=True)]
        check_functions(names[start : start + batch], operands)


@pytest.mark.parametrize("element", [F32, F64], ids=str)
def test_circular_functions_hold_where_their_argument_cancels(cpu, element):
    quarter_turns = np.arange(1, 120_000, dtype=np.longdouble) * np.arccos(np.longdouble(0))
    check_functions(["sin", "cos", "tan"], [one_row([quarter_turns.astype(element.dtype)])])


@pytest.mark.parametrize(("dtype", "least", "most"), [("f4", -152, 130), ("f8", -1077, 1026)])
def test_powers_hold_up_to_overflow_and_underflow(cpu, dtype, least, most):
    rng = np.random.default_rng(0)
    x = one_row([rng.uniform(0.6, 1.5, 50_000), rng.lognormal(0, 10, 50_000)]).astype(dtype)
    y = rng.uniform(least, most, x.shape) / np.log2(x)
    check_functions(["powf"], [x, y.astype(dtype)])


def test_a_power_that_f64_can_hold_is_exact(cpu):
    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(54) if abs(x**y) <= 1 << 53]
    cases += [(n * n, 0.5, n) for n in range(9999)] + [(2, n, 2.0**n) for n in range(-1074, 1024)]
    x, y, expected = np.array(cases, np.float64).T
    np.testing.assert_array_equal(hf.jit(np.power, backend="native")(x, y), expected)


@pytest.mark.parametrize("element", ["i8", "i32", "i64", "f16", "f32"])
def test_a_constant_operand_changes_nothing(element):
    element = ELEMENTS[element]
    names = ["div", "mod", "modui", "floordivsi", "ceildivui", "powf", "maxf", "minnumf", "shli"]
    names = [name for name in names if FUNCTIONS[name].accepts(element)]
    x = one_row(accuracy.operand_sets("add", element)[0][:1] + accuracy.cast_inputs(element)[1:2])
    constants = [np.array(y) for y in accuracy.special_values(element)]
    for name in names:
        results = run(lambda b, x, f=name: [b.apply(f, x, b.array(y)) for y in constants], [x])
        for y, result in zip(constants, results, strict=True):
            accuracy.assert_accurate(name, result, evaluate(name, x, y), x, y)


@each_element
def test_casts_are_exact(cpu, element):
    x = one_row(accuracy.cast_inputs(element, count=500))
    if x.size > 2**16:
        x = one_row([x[0, ::7], accuracy.special_values(element)])
    for to in ELEMENTS.values():
        rules = [r for r in accuracy.cast_rules(element, to) if not cast_fault(element, to, r)]
        if cpu != "host":
            rules = rules[:: len(rules) // 3 + 1]
        results = run(lambda b, x, to=to, rules=rules: [b.cast(x, to, r) for r in rules], [x])
        for rule, result in zip(rules, results, strict=True):
            try:
                accuracy.assert_same(result, cast(x, to, rule), x)
            except AssertionError as error:
                raise AssertionError(f"to {to}, {rule}: {error}") from None


@each_element
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_match(element, axis):
    rng = np.random.default_rng(0)
    names = [n for n in REDUCERS if FUNCTIONS[n].accepts(element)]
    names = [n for n in names if accumulator(n, element) == element]
    if element.is_int:
        x = accuracy.random_bits(element, 37 * 41, rng).reshape(37, 41)
    else:
        # Sums and products of these are exact in any order.
        x = rng.choice([-2, -1, -0.0, 0.5, 1], (37, 41)).astype(element.dtype)
        x[1], x[:, 1], x[2, 2], x[3, 3] = -0.0, -0.0, 0.0, np.nan
        x[5, 6:], x[6:, 7] = np.nan, np.nan
    shape = vec.Shape.of(axis == 1, axis == 0)
    results = run(lambda b, x: [b.reduce(name, x, shape) for name in names], [x], (axis,))
    for name, result in zip(names, results, strict=True):
        accuracy.assert_same(result, reduce(name, x, [axis]))


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "bfloat16"])
def test_a_store_of_one_narrowed_lane_leaves_its_neighbours(dtype):
    def write(row, wide):
        row[1:2] = (wide * wide)[:1] if dtype != "bfloat16" else row[1:2] * 2

    rows = [np.arange(1, 12).astype(getattr(ml_dtypes, dtype, dtype)) for _ in range(2)]
    module = hf.jit(write).trace(hf.Spec(rows[0].dtype, ["n"]), "i64[1]")
    hf.compile(module, backend="native")(rows[0], wide := np.array([1 << 20 | 3]))
    write(rows[1], wide)
    assert rows[0].tolist() == rows[1].tolist()
