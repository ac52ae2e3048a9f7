"""Rewrites a kernel's body, by recipes, as the functions and casts that one chip has."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.ranges import Range, Ranges
from hfusion_py.dialect import vec
from hfusion_py.dialect.dispatch import dispatch
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.names import hint_name
from hfusion_py.dialect.vec import Packing, Shape
from hfusion_py.lowering.ascend import (
    casts,
    floats,
    integers,
    masks,
    sorting,
    steps,
    trigonometry,
    words,
)
from hfusion_py.lowering.ascend.addresses import Addresses, reach_of, unwidened
from hfusion_py.lowering.ascend.base import KernelPass
from hfusion_py.lowering.ascend.halos import MergeHalosPass
from hfusion_py.lowering.ascend.lanes import Lanes, LanesBuilder
from hfusion_py.lowering.ascend.narrowing import FITS_I32, SMALL_ANGLE, narrow
from hfusion_py.lowering.ascend.reductions import Reduction, choice, reduction, scan
from hfusion_py.lowering.ascend.tables import lane_lookup, picks_by
from hfusion_py.numerics.elements import F16, I32, I64, Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.terms import select
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Feature

_FOR_FLOATS = floats.through_wider, floats.RECIPES
_FOR_INTEGERS = integers.through_wider, integers.RECIPES


@dataclass(frozen=True)
class DecomposePass(KernelPass):
    """Rewrite kernels as the functions and casts that an Ascend chip has.

    A recipe replaces each op that the chip lacks, or gets wrong for some inputs. Recipes ask the
    chip's table for instructions, so they serve any chip. A2 has no bf16 arithmetic:

        %2 = vec.map mul(%0, %1) : bf16   ==>  %a = vec.cast rint(%0) : f32
                                               %b = vec.cast rint(%1) : f32
                                               %p = vec.map mul(%a, %b) : f32
                                               %2 = vec.cast rint(%p) : bf16
    """

    name = "vec-decompose"
    REACHES, NEEDS = vec.Progress.DECOMPOSED, (MergeHalosPass,)

    def run_for(self, module: ModuleOp, target: AscendTarget) -> None:
        launches = [op for op in module.walk() if isinstance(op, vec.LaunchOp)]
        for name, kernel in vec.kernels_of(module).items():
            if kernel.progress is None:
                narrow(kernel, [op for op in launches if name in op.kernel_names], target)
        super().run_for(module, target)

    def rewrite(self, kernel: vec.KernelOp, target: AscendTarget) -> None:
        steps.check_types(kernel, target)
        old = kernel.body.block
        block = Block(arg_types=old.arg_types)
        for before, after in zip(old.args, block.args, strict=True):
            after.name_hint = before.name_hint
        Decomposer(kernel, block, target).run(old)
        erase_dead(block)
        kernel.body.detach_block(old)
        kernel.body.add_block(block)
        for name in "slots", "tile_elements":
            kernel.attributes.pop(name, None)


class RecipeBuilder(LanesBuilder):
    def cast_recipe(self, value: Lanes, to: Element, rule: CastRule) -> Lanes:
        return casts.convert(value, to, rule)

    def function_recipe(self, function: str, operands: Sequence[Lanes]) -> Lanes:
        element = operands[-1].element
        if function == "select":
            return masks.selection(*operands)
        if element.is_bool:
            return masks.logic(function, *operands)
        if (kept := _unchanged(function, operands)) is not None:
            return kept
        if function == "sub" and element.is_int and operands[0].constant == 0:
            return operands[1] * -1  # Muls takes a scalar, and Sub would need a tile of zeros.
        call = self.target.call(function, element.name)
        if call and (not call.partial or (call.is_fast and self.fast_math)):
            return self.call(function, *operands)
        if element == I64 and not self.has("add", I64):
            return words.apply(function, *operands)
        through_wider, recipes = _FOR_FLOATS if element.is_float else _FOR_INTEGERS
        if not call and (wider := through_wider(function, *operands)):
            return wider
        self.require(function in recipes, f"call or recipe for {function} on {element}")
        return recipes[function](*operands)


def _unchanged(function: str, operands: Sequence[Lanes]) -> Lanes | None:
    """Folds `x * 1`, a clamp that is never reached, and on integers `x + 0`, `x - 0` and `x * 0`.

    Recipes often produce these.
    """
    if function in ("minf", "maxf") and (limit := operands[1].constant) is not None:
        low, high = operands[0].range
        is_idle = high < float(limit) if function == "minf" else low > float(limit)
        return operands[0] if is_idle else None
    if function not in ("add", "sub", "mul"):
        return None
    for kept, other in (operands, operands[::-1])[: 1 + (function != "sub")]:
        if other.constant is not None and function == "mul" and other.constant == 1:
            return kept
        if other.constant is not None and other.element.is_int and other.constant == 0:
            return other if function == "mul" else kept
    return None


def _origin(op: Operation) -> str:
    if isinstance(op, vec.MapOp):
        return op.function
    if isinstance(op, vec.TapOp):
        return "window"
    if isinstance(op, vec.IndexOp):
        return "check of the indices"
    if isinstance(op, vec.CastOp):
        return f"cast {vec.tile_of(op.source).element} to {op.tile.element}"
    return (
        f"reduce {op.function}"
        if isinstance(op, vec.ReduceOp | vec.AllReduceOp)
        else steps.origin_of(op)
    )


def _inherit_name(new: Lanes, old: Operation) -> None:
    if isinstance(new.value.owner, Operation) and not new.value.name_hint:
        hint_name(new.value, old.results[0].name_hint)


class Decomposer:
    def __init__(self, kernel: vec.KernelOp, block: Block, target: AscendTarget) -> None:
        self.kernel, self.target, self.ranges = kernel, target, Ranges(kernel)
        self.builder = RecipeBuilder(block, target, self.ranges)
        self.arguments: dict[SSAValue, SSAValue] = dict(
            zip(kernel.body.block.args, block.args, strict=True)
        )
        self.builder.fast_math = kernel.fast_math
        self.values: dict[SSAValue, Lanes] = {}
        self.addresses = Addresses(self.arguments)
        self._loaded: dict[tuple[Block | None, SSAValue, vec.View], Lanes] = {}
        self._bounds: dict[tuple[Block, Lanes, SSAValue, str], Lanes] = {}
        self._bounded: dict[SSAValue, Lanes] = {}
        """For each check that the vector unit makes, its result in i32."""
        self._orders: dict[tuple[SSAValue, bool], tuple[Lanes, SSAValue]] = {}
        self.reductions: dict[Operation, tuple[Reduction, list[Lanes]]] = {}
        self.stores: dict[tuple[SSAValue, vec.View], list[vec.StoreOp]] = defaultdict(list)
        """The stores to one place: a plain one first, if there is any, then the atomic ones."""
        for op in kernel.body_ops():
            if isinstance(op, vec.StoreOp):
                self.stores[op.buffer, op.view].append(op)

    def run(self, block: Block) -> None:
        self.addresses.blocks[block] = self.builder.block
        for op in block.ops:
            self.enter(op)
            if result := dispatch(_REWRITES, op, self.target.name)(self, op):
                self.values[op.results[0]] = result
                self.ranges.equate(result.value, op.results[0])
                _inherit_name(result, op)
                if vec.MapOp.CONTRACT in op.attributes and isinstance(
                    result.value.owner, vec.MapOp
                ):
                    result.value.owner.attributes[vec.MapOp.CONTRACT] = UnitAttr()

    def enter(self, op: Operation) -> None:
        self.builder.location, self.builder.origin = op.location, _origin(op)

    def value(self, old: SSAValue) -> Lanes:
        return self.values.get(old) or self.builder.wrap(self.arguments[old])

    def view(self, view: vec.View) -> vec.View:
        offset, *strides = (
            index if isinstance(index, int) else self.arguments[index]
            for index in (view.offset, *view.strides)
        )
        return vec.View(offset, tuple(strides))

    def map(self, op: vec.MapOp) -> Lanes:
        x, *others = (self.value(value) for value in op.ins)
        if SMALL_ANGLE in op.attributes and x.constant is None:
            return trigonometry.of_small_angle(op.function, x, fast_math=self.kernel.fast_math)
        return x.apply(op.function, *others)

    def read(self, buffer: SSAValue, view: vec.View) -> Lanes:
        if (key := (self.builder.block, buffer, view)) not in self._loaded:
            load = self.builder.build(vec.LoadOp(self.arguments[buffer], self.view(view)))
            self._loaded[key] = self.builder.wrap(load.value)
        return self._loaded[key]

    def address(self, index: SSAValue) -> SSAValue:
        has_dma = Feature.PADDED_DMA in self.target.features
        self.builder.require(has_dma, "DMA for the few bytes at a computed address")
        self.builder.require(self.addresses.can_form(index), "way to address by a vector's result")
        return self.addresses.of(index)

    def lookups(self, op: vec.AccessOp) -> list[vec.Lookup]:
        return [
            vec.Lookup(self.address(index), *self.view(vec.View(0, tuple(bounds))).strides)
            for index, *bounds in op.lookups
        ]

    def gather(self, op: vec.GatherOp) -> Lanes:
        if sort := sorting.sort_behind(self.kernel, op):
            row = vec.View(op.view.offset, (*op.view.strides[:-1], op.lookups[0].stride))
            return sorting.permuted(self.read(op.buffer, row), *self.order(sort))
        if lane := lane_lookup(self.kernel, op, self.target):
            return self.pick(op, lane)
        gather = vec.GatherOp(self.arguments[op.buffer], self.view(op.view), self.lookups(op))
        return self.builder.wrap(self.builder.build(gather).value)

    def tap(self, op: vec.TapOp) -> Lanes:
        tap = vec.TapOp(self.arguments[op.buffer], self.view(op.view), self.lookups(op))
        tap.attributes.update(op.attributes)
        return self.builder.wrap(self.builder.build(tap).value)

    def pick(self, op: vec.GatherOp, lane: vec.Lookup) -> Lanes:
        builder, lookups = self.builder, []
        for lookup in sorted(op.lookups, key=lambda one: one != lane):
            window, bounds = vec.window_of(lookup), self.view(vec.View(0, lookup[1:])).strides
            index = self.count(I32, self.view(window)) if window else self.value(lookup.index)
            if lookup.index in self._bounded:
                index = self._bounded[lookup.index]
            elif lookup == lane:
                index = self.bounded(index, self.size(lookup.extent), "keep")
            if lookup == lane and not index.shape.has_columns:
                index = builder.broadcast(index, Shape.FULL)
            lookups.append(vec.Lookup(self.in_ub(index.to(I32, saturate=True)), *bounds))
        pick = vec.PickOp(self.arguments[op.buffer], self.view(op.view), lookups)
        return builder.wrap(builder.build(pick).value)

    def size(self, index: vec.Index) -> SSAValue:
        """An index of the old kernel, in a register of the scalar unit."""
        still = vec.View(index, (0,) * len(self.kernel.sizes))
        return self.addresses.size(self.builder.block, self.view(still))

    def bounded(self, index: Lanes, extent: SSAValue, mode: str) -> Lanes:
        if (key := (self.builder.block, index, extent, mode)) not in self._bounds:
            self._bounds[key] = self.builder.build(
                vec.IndexOp(self.in_ub(index), extent, mode, I32)
            )
        return self._bounds[key]

    def in_ub(self, x: Lanes) -> SSAValue:
        is_register = steps.is_register(x.value)
        return self.builder.build(vec.CopyOp(x.value)).value if is_register else x.value

    def scatter(self, op: vec.ScatterOp) -> None:
        builder, value, buffer = self.builder, self.value(op.value), self.arguments[op.buffer]
        reach, combiner = reach_of(self.kernel, op), op.combiner
        place = buffer, self.view(op.view), self.lookups(op)
        if combiner and not steps.has_atomic(self.target, op) and reach.packing is Packing.DENSE:
            # One core makes all the stores to an address, so it can load, combine and store.
            old = builder.wrap(builder.build(vec.GatherOp(*place)).value)
            value, combiner = old.apply(combiner, value), None
        value = builder.to_bytes(value) if value.element.is_bool else value
        scatter = vec.ScatterOp(builder.fit(value, reach.shape).value, *place, combiner)
        scatter.attributes.update(op.attributes)
        builder.add(scatter)

    def index(self, op: vec.IndexOp) -> Lanes:
        """Has the unit that addresses by the index check it, and returns it as a vector."""
        if picks_by(self.kernel, op.result, self.target):
            source = self.value(unwidened(op.source))
            index = self.bounded(source, self.address(op.extent), op.mode.data)
            self._bounded[op.result] = index
            return index.to(op.tile.element)
        self.address(op.result)
        index = self.value(op.source)
        if not op.wraps:
            return index
        return select(index < 0, index + self.value(op.extent).to(index.element), index)

    def order(self, op: vec.SortOp) -> tuple[Lanes, SSAValue]:
        """The sort's positions in i32, and how many of them are needed."""
        if (key := (op.source, op.descending)) not in self._orders:
            self.builder.require(self.builder.has("sort ascending", I32), "sort")
            x, keep = self.value(op.source), self.size(sorting.needed(self.kernel, op))
            source = self.full(x.to(F16) if x.element.is_bool else x)
            positions = self.builder.build(vec.SortOp(source, op.descending, I32, keep))
            self._orders[key] = positions, keep
        return self._orders[key]

    def sort(self, op: vec.SortOp) -> Lanes:
        positions, keep = self.order(op)
        if op.gives_position:
            return positions.to(op.tile.element)
        return sorting.permuted(self.value(op.source), positions, keep)

    def store(self, op: vec.StoreOp) -> None:
        chain = self.stores[op.buffer, op.view]
        if all(store.combiner is None or steps.has_atomic(self.target, store) for store in chain):
            self.write(op, self.value(op.value), op.combiner)
        elif op is chain[-1]:
            # One point of the kernel owns each element, so no other core can come between.
            total = self.read(op.buffer, op.view) if chain[0].combiner else None
            for store in chain:
                value = self.value(store.value)
                total = total.apply(store.combiner, value) if total and store.combiner else value
            assert total is not None
            self.write(op, total, None)

    def write(self, op: vec.StoreOp, value: Lanes, combiner: str | None) -> None:
        builder, view = self.builder, op.view
        tile = builder.fit(builder.to_bytes(value) if value.element.is_bool else value, view.shape)
        store = vec.StoreOp(tile.value, self.arguments[op.buffer], self.view(view), combiner)
        store.attributes.update(op.attributes)
        store.attributes.pop(vec.StoreOp.DIRECT, None)
        builder.add(store)

    def iota(self, op: vec.IotaOp) -> Lanes:
        element, view = op.tile.element, self.view(op.view)
        if element != I64 or self.ranges.of(op.result).within(Range.of_type(I32)):
            return self.count(I32, view).to(element)
        if self.builder.has("iota", I64) or view.shape is Shape.SCALAR:
            return self.count(I64, view)
        return self.builder.build(vec.IotaOp(I64, view), scalar_loop=True)

    def count(self, element: Element, view: vec.View) -> Lanes:
        """Builds a strided iota from `CreateVecIndex`, which only counts by 1 along one axis."""
        builder, (*loops, per_row, per_column) = self.builder, view.strides
        still = (0,) * len(loops)

        def number(offset: vec.Index, *strides: vec.Index) -> Lanes:
            if isinstance(offset, int) and all(stride == 0 for stride in strides):
                return builder.number(offset, element)
            return builder.build(vec.IotaOp(element, vec.View(offset, strides)))

        total = number(view.offset, *loops, 0, int(per_column == 1))
        if per_column not in (0, 1):
            total += number(0, *still, 0, 1) * number(per_column, *still, 0, 0)
        if per_row != 0 and self.kernel.sizes[-2] != 1:
            total += number(0, *still, 1, 0) * number(per_row, *still, 0, 0)
        return total

    def recipe(self, op: vec.ReduceOp | vec.ArgReduceOp | vec.ScanOp) -> Reduction:
        recipe = scan if isinstance(op, vec.ScanOp) else reduction
        if FITS_I32 in op.attributes and isinstance(widened := op.source.owner, vec.CastOp):
            return recipe(op.function, self.value(widened.source)).then(lambda total: total.to(I64))
        return recipe(op.function, self.value(op.source))

    def full(self, x: Lanes) -> SSAValue:
        return self.builder.broadcast(x, Shape.FULL).value

    def reduced(self, op: Operation, recipe: Reduction, new: list[vec.TileOp]) -> Lanes | None:
        totals = list(map(self.builder.build, new))
        self.reductions[op] = recipe, totals
        _inherit_name(totals[0], op)
        return None if self.kernel.is_streamed else recipe.finish(*totals)

    def reduce(self, op: vec.ReduceOp | vec.ArgReduceOp) -> Lanes | None:
        recipe, shape = self.recipe(op), op.tile.shape
        return self.reduced(
            op, recipe, [vec.ReduceOp(f, self.full(x), shape) for f, x in recipe.parts]
        )

    def exp_sum(self, op: vec.ExpSumOp) -> Lanes | None:
        new = vec.ExpSumOp(self.full(self.value(op.source)), op.tile.shape)
        return self.reduced(op, Reduction([], lambda total: total), [new])

    def arg_reduce(self, op: vec.ArgReduceOp) -> Lanes | None:
        source = self.value(op.source)  # Of numbers that tie, only the two zeros differ.
        if not op.gives_position and (source.element.is_int or source.is_magnitude):
            return self.reduce(op)
        recipe, position = choice(op.function, source), None
        ((function, x),) = recipe.parts
        if op.gives_position:
            position = I64 if x.element == I64 else I32
            recipe = Reduction([], lambda found: found.to(op.tile.element))
        new = vec.ArgReduceOp(function, op.keeps_first, self.full(x), op.tile.shape, position)
        return self.reduced(op, recipe, [new])

    def scan(self, op: vec.ScanOp) -> Lanes:
        recipe = self.recipe(op)
        return recipe.finish(
            *(self.builder.build(vec.ScanOp(f, self.full(x))) for f, x in recipe.parts)
        )

    def all_reduce(self, op: vec.AllReduceOp) -> Lanes:
        recipe = reduction(op.function, self.value(op.source))
        ops = (vec.AllReduceOp(f, op.axis, self.full(x)) for f, x in recipe.parts)
        return recipe.finish(*map(self.builder.build, ops))

    def from_box(self, op: vec.LoadBoxOp | vec.IotaBoxOp) -> Lanes:
        return self.builder.wrap(self.builder.build(op.clone(dict(self.arguments))).value)

    def store_box(self, op: vec.StoreBoxOp) -> None:
        builder, value = self.builder, self.value(op.value)
        tile = builder.fit(builder.to_bytes(value) if value.element.is_bool else value, op.shape)
        builder.add(op.clone(self.arguments | {op.value: tile.value}))

    def sweep(self, op: vec.SweepOp) -> None:
        builder, body = self.builder, Block()
        with builder.inside(body):
            self.run(op.body.block)
            totals = [total for old in op.reductions for total in self.reductions[old][1]]
            builder.add(vec.YieldOp([total.value for total in totals]))
        self.enter(op)
        builder.add(sweep := vec.SweepOp(body))
        results = iter(sweep.results)
        for old, result in zip(op.reductions, op.results, strict=True):
            self.enter(old)
            recipe, parts = self.reductions[old]
            self.values[result] = recipe.finish(*(Lanes(builder, next(results)) for _ in parts))


_REWRITES: dict[type[Operation], Callable[[Decomposer, Any], Lanes | None]] = {
    # An operand is broadcast where a call needs it.
    vec.BroadcastOp: lambda self, op: self.value(op.source),
    vec.CopyOp: lambda self, op: self.value(op.source),
    vec.CastOp: lambda self, op: self.value(op.source).cast(op.tile.element, op.rule),
    vec.ConstantOp: lambda self, op: Lanes(self.builder, self.builder.array(op.array)),
    vec.GatherOp: Decomposer.gather,
    vec.IndexOp: Decomposer.index,
    vec.TapOp: Decomposer.tap,
    vec.IotaOp: Decomposer.iota,
    vec.LoadOp: lambda self, op: self.read(op.buffer, op.view),
    vec.LoadBoxOp: Decomposer.from_box,
    vec.IotaBoxOp: Decomposer.from_box,
    vec.StoreBoxOp: Decomposer.store_box,
    vec.AllReduceOp: Decomposer.all_reduce,
    vec.MapOp: Decomposer.map,
    vec.ReduceOp: Decomposer.reduce,
    vec.ArgReduceOp: Decomposer.arg_reduce,
    vec.ExpSumOp: Decomposer.exp_sum,
    vec.ScanOp: Decomposer.scan,
    vec.ReinterpretOp: lambda self, op: self.value(op.source).bits_as(op.tile.element),
    vec.ScatterOp: Decomposer.scatter,
    vec.SortOp: Decomposer.sort,
    vec.StoreOp: Decomposer.store,
    vec.SweepOp: Decomposer.sweep,
    vec.YieldOp: lambda self, op: None,
}
