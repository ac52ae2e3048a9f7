"""The access analysis, against numpy: what it proves is where each element really lies."""

from random import Random

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.analysis.access import (
    Affine,
    Axis,
    Digit,
    Unprovable,
    are_disjoint,
    current_axes,
    flatten,
    new_axes,
    over,
    pair_axes,
    regroup,
)
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.views import operand_accesses


def numbers(index, axes):
    """The index at each point of the space, in order."""
    axes, strides = current_axes(axes), dict(index.current().terms)
    grid = np.indices([axis.size for axis in axes])
    steps = (strides.get(axis, 0) * along for axis, along in zip(axes, grid, strict=True))
    return np.ravel(index.offset + sum(steps, np.zeros(grid.shape[1:], int)))


def random_view(random, shape):
    kind = random.choice(["slice", "transpose", "reshape", "broadcast"])
    if kind == "slice":
        steps = [random.choice([1, 1, 2, -1]) for _ in shape]
        index = tuple(
            slice(random.randrange(n), None, s) for n, s in zip(shape, steps, strict=True)
        )
        return lambda x: x[index]
    if kind == "transpose":
        order = random.sample(range(len(shape)), len(shape))
        return lambda x: x.transpose(order)
    if kind == "broadcast":
        return lambda x: np.broadcast_to(x, (2, *shape))
    count = int(np.prod(shape))
    first = random.choice([n for n in range(1, count + 1) if count % n == 0])
    return lambda x: x.reshape(first, -1)


def test_chains_of_views_address_what_numpy_does():
    proven = 0
    for seed in range(150):
        random, views = Random(seed), []
        expected = source = np.arange(144, dtype=np.int32).reshape(4, 6, 6)
        for _ in range(3):
            views.append(random_view(random, expected.shape))
            expected = views[-1](expected)
        module = hf.jit(lambda x, v=tuple(views): v[2](v[1](v[0](x)))).trace(source)
        block = module.ops.first.body.block
        shapes, (value,) = Shapes(block), block.last_op.operands
        axes = new_axes(expected.shape)
        access = over(axes)
        try:
            while value is not block.args[0]:
                (access,) = operand_accesses(value.owner, access, shapes)
                (value,) = value.owner.data_operands
        except Unprovable:
            continue
        assert np.array_equal(numbers(flatten(access), axes), expected.ravel()), seed
        proven += 1
    assert proven > 100


def test_an_axis_is_split_to_give_coordinates():
    axis = Axis(12)
    rows, columns = regroup(over([axis]), (3, 4))
    assert numbers(flatten(rows), [axis]).tolist() == [n // 4 for n in range(12)]
    assert numbers(flatten(columns), [axis]).tolist() == [n % 4 for n in range(12)]


def test_a_window_that_starts_inside_a_row_has_no_coordinates():
    with pytest.raises(Unprovable):
        regroup((Digit(12, Affine(1, ((Axis(8), 1),))),), (3, 4))


def test_spaces_pair_up_only_if_they_walk_alike():
    flat, (rows, columns) = Axis(12), new_axes((3, 4))
    pairs = pair_axes(flatten(over([flat])), flatten(over([rows, columns])))
    assert [(a.size, b) for a, b in pairs] == [(4, columns), (3, rows)]
    with pytest.raises(Unprovable):
        pair_axes(flatten(over([rows, columns])), Affine(0, ((rows, 1), (columns, 3))))


def test_a_dynamic_size_is_followed_and_what_it_must_be_is_noted():
    module = hf.jit(lambda x, y: np.concatenate([x, x]).reshape(-1) + y).trace(
        "f32[?, 4]", "f32[?]"
    )
    block = hf.run_passes(module, "hfusion-convert").ops.first.body.block
    shapes = Shapes(block)
    (rows, _), (count,) = map(shapes.of, block.args)
    assert count == 8 * rows == shapes.count(block.last_op.operands[0])
    assert "equal" in [requirement.relation for requirement in shapes.requirements]


def test_windows_of_one_row_are_disjoint_unless_they_meet_or_run_into_the_next():
    def window(offset, width):
        return Affine(offset, ((Axis(7), 100), (Axis(width), 1)))

    assert are_disjoint(window(0, 40), window(40, 60))
    assert not are_disjoint(window(0, 41), window(40, 60))
    assert not are_disjoint(window(0, 40), window(40, 61))
    assert not are_disjoint(window(0, 40), window(139, 5))
