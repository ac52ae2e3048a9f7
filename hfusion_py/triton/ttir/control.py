"""Loops, branches and calls. A pointer crosses them as the several values that it is made of."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue

from hfusion_py.analysis.nests import yielded_by
from hfusion_py.dialect.cfg import reverse_postorder
from hfusion_py.dialect.effects import erase, erase_dead
from hfusion_py.dialect.types import is_shaped, scalar_type
from hfusion_py.dialect.upstream import arith, cf, scf
from hfusion_py.triton.ttir.offsets import sizes_of
from hfusion_py.triton.ttir.source import name_of
from hfusion_py.triton.ttir.tiles import BlockPointer, Held, Pointer, TileBuilder

Translate = Callable[[Block, TileBuilder, Sequence[Held]], list[Held]]
"""Translates a block on these arguments. It skips the terminator, and returns its operands."""


def flattened(values: Iterable[Held | Sequence[Held]]) -> list[SSAValue]:
    return [leaf for v in values for leaf in ([v] if isinstance(v, SSAValue) else flattened(v))]


def _types(values: Iterable[Held]) -> list[Attribute]:
    return [leaf.type for leaf in flattened(values)]


def _like(models: Sequence[Held], leaves: Iterable[SSAValue]) -> list[Held]:
    """Undoes `flattened`."""

    def one(model: Held, rest: Iterator[SSAValue]) -> Held:
        if isinstance(model, SSAValue):
            return next(rest)
        pointer = Pointer(next(rest), next(rest))
        if isinstance(model, Pointer):
            return pointer
        return BlockPointer(pointer, *(tuple(next(rest) for _ in part) for part in model[1:]))

    rest = iter(leaves)
    return [one(model, rest) for model in models]


def choose(
    builder: TileBuilder,
    condition: SSAValue,
    arms: Sequence[Callable[[TileBuilder], Sequence[Held]]],
) -> list[Held]:
    """An `scf.if`. What both arms agree on, such as a pointer's base, does not pass through it."""
    inners = [builder.inner() for _ in arms]
    given = [arm(inner) for arm, inner in zip(arms, inners, strict=True)]
    pairs = list(zip(*map(flattened, given), strict=True))
    differing = [pair for pair in pairs if len(set(pair)) > 1]
    for number, inner in enumerate(inners):
        inner.insert(scf.YieldOp(*(pair[number] for pair in differing)))
    regions = [Region(inner.block) for inner in inners] + [Region()] * (2 - len(arms))
    types = [pair[0].type for pair in differing]
    op = scf.IfOp.create(operands=[condition], result_types=types, regions=regions)
    results = iter(builder.insert(op).results)
    return _like(given[0], (next(results) if len(set(pair)) > 1 else pair[0] for pair in pairs))


def for_loop(
    op: Operation, builder: TileBuilder, operands: Sequence[Held], translate: Translate
) -> list[Held]:
    """A tile of offsets that moves as a whole is carried as its distance from its start.

    It then stays affine, and `pointers += BLOCK * stride` costs one scalar addition.
    """
    block, inits = op.regions[0].block, list(operands[3:])
    starts = {
        n: init
        for n, init in enumerate(inits)
        if _moves_as_a_whole(yielded_by(block)[n], block.args[n + 1])
        and builder.offsets.affine(_offsets(init), builder)
    }

    def moved(inner: TileBuilder, carried: Sequence[Held]) -> list[Held]:
        values = list(carried)
        for n, start in starts.items():
            tile = _offsets(start)
            distance = inner.splat(_offsets(carried[n]), sizes_of(tile))
            tile = inner.elementwise(arith.AddiOp(tile, distance))
            values[n] = start._replace(offset=tile) if isinstance(start, Pointer) else tile
        return values

    for n, start in starts.items():
        inits[n] = builder.constant(0, scalar_type(_offsets(start).type))
    bounds, leaves = flattened(operands[:3]), flattened(inits)
    body = builder.inner([bounds[0].type, *_types(inits)])
    counter, *arguments = body.block.args
    nexts = translate(block, body, [counter, *moved(body, _like(inits, arguments))])
    for n, start in starts.items():
        now, first = (body.offsets.affine(_offsets(held), body) for held in (nexts[n], start))
        assert now and first
        distance = body.index(body.compute("sub", now.offset, first.offset))
        nexts[n] = body.add(arith.IndexCastOp(distance, _offsets(inits[n]).type))
    body.insert(scf.YieldOp(*flattened(nexts)))
    lower, upper, step = bounds
    loop = builder.insert(scf.ForOp(lower, upper, step, leaves, Region(body.block)))
    return moved(builder, _like(inits, _hoist_invariants(loop, builder)))


def _offsets(held: Held) -> SSAValue:
    return held.offset if isinstance(held, Pointer) else flattened([held])[0]


def _moves_as_a_whole(value: SSAValue, start: SSAValue) -> bool:
    """Whether the tile `value` is `start` with the same number added to every lane."""
    if value is start or not isinstance(value, OpResult):
        return value is start and is_shaped(start.type)
    op = value.op
    if isinstance(op, scf.ForOp):
        block, n = op.body.block, value.index
        is_stepped = _moves_as_a_whole(yielded_by(block)[n], block.args[n + 1])
        return is_stepped and _moves_as_a_whole(op.iter_args[n], start)
    if name_of(op) not in ("tt.addptr", "arith.addi", "arith.subi"):
        return False
    step = op.operands[1]
    is_uniform = name_of(step.owner) == "tt.splat" or isinstance(step.owner, arith.ConstantOp)
    is_wide = str(scalar_type(step.type)) in ("i32", "i64")
    return is_uniform and is_wide and _moves_as_a_whole(op.operands[0], start)


def while_loop(
    op: Operation, builder: TileBuilder, inits: Sequence[Held], translate: Translate
) -> list[Held]:
    before = builder.inner(_types(inits))
    condition, *passed = translate(op.regions[0].block, before, _like(inits, before.block.args))
    after = builder.inner(_types(passed))
    nexts = translate(op.regions[1].block, after, _like(passed, after.block.args))
    before.insert(scf.ConditionOp.create(operands=flattened([condition, *passed])))
    after.insert(scf.YieldOp(*flattened(nexts)))
    regions = [Region(before.block), Region(after.block)]
    loop = scf.WhileOp.create(
        operands=flattened(inits), result_types=_types(passed), regions=regions
    )
    return _like(passed, _hoist_invariants(builder.insert(loop), builder))


def _hoist_invariants(loop: Operation, builder: TileBuilder) -> list[SSAValue]:
    """Rebuilds a loop without the values that it passes on unchanged, and gives all its results.

    Most are the bases of pointers, which must be known for the loop to be compiled.
    """
    blocks, is_for = [region.block for region in loop.regions], isinstance(loop, scf.ForOp)
    ends = [end for block in blocks if (end := block.last_op)]
    inits, results = list(loop.operands[3 * is_for :]), list[SSAValue](loop.results)
    last = blocks[-1].args[is_for:]
    passed = last if is_for else ends[0].operands[1:]
    fixed = {
        n: passed.index(first)
        for n, first in enumerate(blocks[0].args[is_for:])
        if passed.count(first) == 1 and ends[-1].operands[n] is last[passed.index(first)]
    }
    ends[-1].operands = [v for n, v in enumerate(ends[-1].operands) if n not in fixed]
    if not is_for:
        ends[0].operands = [
            v for n, v in enumerate(ends[0].operands, -1) if n not in fixed.values()
        ]
    firsts = blocks[0].args[is_for:]
    for n, at in fixed.items():
        results[at] = inits[n]
        for argument in {firsts[n], last[at]}:
            argument.replace_all_uses_with(inits[n])
            argument.block.erase_arg(argument)
    kept = [n for n in range(len(results)) if n not in fixed.values()]
    new = loop.create(
        operands=[v for n, v in enumerate(loop.operands, -3 * is_for) if n not in fixed],
        result_types=[results[n].type for n in kept],
        regions=[loop.detach_region(region) for region in loop.regions],
    )
    erase(loop)
    for n, result in zip(kept, builder.insert(new).results, strict=True):
        results[n] = result
    return results


def call(
    body: Region, builder: TileBuilder, arguments: Sequence[Held], translate: Translate
) -> list[Held]:
    """Inlines a function. One with an early `return` has several blocks, and gets a region."""
    if len(body.blocks) == 1:
        return translate(body.block, builder, arguments)
    blocks, returned = reverse_postorder(body), list[Held]()
    inners, models = {blocks[0]: builder.inner()}, dict[Block, Sequence[Held]]()
    for block in blocks:
        inner, end = inners[block], block.last_op
        assert end is not None
        own = _like(models[block], inner.block.args) if block in models else arguments
        operands = translate(block, inner, own)
        if not end.successors:
            returned = operands
            inner.insert(scf.YieldOp(*flattened(operands)))
            continue
        targets, rest = [], operands[len(end.successors) - 1 :]
        for target in end.successors:
            passed, rest = rest[: len(target.args)], rest[len(target.args) :]
            if target not in inners:
                models[target], inners[target] = passed, builder.inner(_types(passed))
            targets.append((inners[target].block, flattened(passed)))
        if len(targets) == 1:
            inner.insert(cf.BranchOp(targets[0][0], *targets[0][1]))
        else:
            inner.insert(cf.ConditionalBranchOp(flattened(operands)[0], *targets[0], *targets[1]))
    region = Region([inners[block].block for block in blocks])
    for block in reversed(region.blocks):
        erase_dead(block)
    op = scf.ExecuteRegionOp.create(result_types=_types(returned), regions=[region])
    return _like(returned, builder.insert(op).results)
