"""Rewrites a kernel's body as the `vec` that one Ascend chip can do."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.vec import Packing, Shape
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.lowering.ascend.legal_builder import LegalBuilder
from hfusion_py.lowering.ascend.reductions import Reduction, reduction
from hfusion_py.lowering.ascend.stages import arrange
from hfusion_py.numerics.elements import I32, I64, Element
from hfusion_py.targets import AscendTarget


def legalize(kernel: vec.KernelOp, target: AscendTarget) -> None:
    """A kernel that is legal already is only checked."""
    if steps.LEGAL not in kernel.attributes:
        steps.check_types(kernel, target)
        old = kernel.body.block
        block = Block(arg_types=old.arg_types)
        for before, after in zip(old.args, block.args, strict=True):
            after.name_hint = before.name_hint
        _Legalizer(kernel, block, target).run(old)
        for op in block.ops:
            if isinstance(op, vec.SweepOp):
                erase_dead(op.body.block)
        erase_dead(block)
        kernel.body.detach_block(old)
        kernel.body.add_block(block)
        arrange(kernel)
        for name in "slots", "tile_elements":
            kernel.attributes.pop(name, None)
        kernel.attributes[steps.LEGAL] = UnitAttr()
    steps.check_legal(kernel, target)


def _origin(op: Operation) -> str:
    if isinstance(op, vec.MapOp):
        return op.function
    if isinstance(op, vec.CastOp):
        return f"cast {vec.tile_of(op.source).element} to {op.tile.element}"
    return f"reduce {op.function}" if isinstance(op, vec.ReduceOp) else steps.origin_of(op)


class _Legalizer:
    def __init__(self, kernel: vec.KernelOp, block: Block, target: AscendTarget) -> None:
        self.kernel, self.target, self.builder = kernel, target, LegalBuilder(block, target)
        self.arguments: dict[SSAValue, SSAValue] = dict(
            zip(kernel.body.block.args, block.args, strict=True)
        )
        self.values: dict[SSAValue, Lanes] = {}
        self.reductions: dict[Operation, tuple[Reduction, list[Lanes]]] = {}
        self.stores: dict[tuple[SSAValue, vec.View], list[vec.StoreOp]] = defaultdict(list)
        """The stores to one place: a plain one first, if there is any, then the atomic ones."""
        for op in kernel.body_ops():
            if isinstance(op, vec.StoreOp):
                self.stores[op.buffer, op.view].append(op)

    def run(self, block: Block) -> None:
        for op in block.ops:
            self.enter(op)
            if result := _REWRITES[type(op)](self, op):
                self.values[op.results[0]] = result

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

    def read(self, buffer: SSAValue, view: vec.View) -> Lanes:
        packing = steps.packing_for(view, self.kernel.sizes)
        tile = self.builder.build(vec.LoadOp(self.arguments[buffer], self.view(view), packing))
        if packing is not Packing.DENSE:
            tile = self.builder.build(vec.CopyOp(tile.value))
        return self.builder.wrap(tile.value)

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
        tile = builder.in_ub(
            builder.to_bytes(value) if value.element.is_bool else value, view.shape
        )
        if (packing := steps.packing_for(view, self.kernel.sizes)) is not Packing.DENSE:
            tile = builder.build(vec.CopyOp(tile.value, packing))
        store = vec.StoreOp(tile.value, self.arguments[op.buffer], self.view(view), combiner)
        store.attributes.update(op.attributes)
        store.attributes.pop(vec.StoreOp.DIRECT, None)
        builder.add(store)

    def iota(self, op: vec.IotaOp) -> Lanes:
        element, view = op.tile.element, self.view(op.view)
        if element != I64 or self.fits_i32(view):
            return self.count(I32, view).to(element)
        if self.builder.has("iota", I64) or view.shape is Shape.SCALAR:
            return self.count(I64, view)
        return self.builder.build(vec.IotaOp(I64, view), scalar_loop=True)

    def fits_i32(self, view: vec.View) -> bool:
        reach = 0
        for size, stride in (2, view.offset), *zip(self.kernel.sizes, view.strides, strict=True):
            if stride != 0:
                if not (isinstance(size, int) and isinstance(stride, int)):
                    return False
                reach += (size - 1) * abs(stride)
        return reach < 2**31

    def count(self, element: Element, view: vec.View) -> Lanes:
        """CreateVecIndex counts along one axis, by one."""
        builder, (*loops, per_row, per_column) = self.builder, view.strides
        still = (0,) * len(loops)

        def number(offset: vec.Index, *strides: vec.Index) -> Lanes:
            if isinstance(offset, int) and all(stride == 0 for stride in strides):
                return builder.constant(offset, element)
            return builder.build(vec.IotaOp(element, vec.View(offset, strides)))

        total = number(view.offset, *loops, 0, int(per_column == 1))
        if per_column not in (0, 1):
            total += number(0, *still, 0, 1) * number(per_column, *still, 0, 0)
        if per_row != 0 and self.kernel.sizes[-2] != 1:
            total += number(0, *still, 1, 0) * number(per_row, *still, 0, 0)
        return total

    def reduce(self, op: vec.ReduceOp) -> Lanes | None:
        builder = self.builder
        recipe = reduction(op.function, self.value(op.source))
        totals = [
            builder.build(vec.ReduceOp(name, builder.in_ub(x, Shape.FULL).value, op.tile.shape))
            for name, x in recipe.parts
        ]
        self.reductions[op] = recipe, totals
        return None if self.kernel.is_streamed else recipe.finish(*totals)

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


_REWRITES: dict[type[Operation], Callable[[_Legalizer, Any], Lanes | None]] = {
    # An operand is broadcast where a call needs it.
    vec.BroadcastOp: lambda self, op: self.value(op.source),
    vec.CopyOp: lambda self, op: self.value(op.source),
    vec.CastOp: lambda self, op: self.builder.cast(self.value(op.source), op.tile.element, op.rule),
    vec.ConstantOp: lambda self, op: self.builder.array(op.array),
    vec.IotaOp: _Legalizer.iota,
    vec.LoadOp: lambda self, op: self.read(op.buffer, op.view),
    vec.MapOp: lambda self, op: self.builder.apply(op.function, *map(self.value, op.ins)),
    vec.ReduceOp: _Legalizer.reduce,
    vec.ReinterpretOp: lambda self, op: self.value(op.source).view(op.tile.element),
    vec.StoreOp: _Legalizer.store,
    vec.SweepOp: _Legalizer.sweep,
    vec.YieldOp: lambda self, op: None,
}
