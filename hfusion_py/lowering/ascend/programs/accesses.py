"""Writes out a program's accesses to global memory, each through a pointer that checks it."""

from math import prod
from typing import Any

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import BlockArgument, Operation, SSAValue

from hfusion_py.analysis.control import is_kernel, root_of, roots_of
from hfusion_py.dialect import ascend, tile, vec
from hfusion_py.dialect.ascend import Condition, imperative
from hfusion_py.dialect.layouts import strided_layout
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import (
    element_of,
    is_memref,
    is_shaped,
    is_tensor,
    scalar_type,
    shape_of,
    tensor_type,
)
from hfusion_py.dialect.upstream import memref
from hfusion_py.dialect.upstream.func import FuncOp, ReturnOp
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.convert.builder import scalar_type as register_type
from hfusion_py.lowering.ascend.programs.arrays import Arrays
from hfusion_py.lowering.ascend.programs.atomics import ONE_CORE
from hfusion_py.lowering.ascend.programs.boxes import Axis, Box, box_of, is_fixed, static_shape
from hfusion_py.lowering.ascend.programs.builder import ProgramBuilder
from hfusion_py.lowering.ascend.programs.host import Host
from hfusion_py.lowering.ascend.programs.memory import Plan
from hfusion_py.lowering.ascend.programs.values import Values
from hfusion_py.lowering.ascend.tables import LONGEST_AXIS, TOO_LONG
from hfusion_py.numerics import casts
from hfusion_py.numerics.counts import round_up
from hfusion_py.numerics.elements import I1, I64
from hfusion_py.targets.ascend import SPLIT_BYTES
from hfusion_py.targets.instructions import Feature

_MOST_CORES = 64
"""Each core has its own workspace for a `memref.alloc`, so their number needs a bound."""


class Accesses(Values):
    def __init__(
        self, function: FuncOp, host: Host, builder: ProgramBuilder, arrays: Arrays, plan: Plan
    ) -> None:
        super().__init__(function, host, builder, arrays, plan)
        self.loop = ascend.TilesOp(axes=[0])
        """Over the programs. The pointers stand before it."""
        self.pointers: dict[SSAValue, imperative.PointerOp] = {}
        self.tables: dict[Operation, SSAValue] = {}
        self.results: list[SSAValue] = []
        self.most_cores = 1 if ONE_CORE in function.attributes else None

    def _pointer(
        self, root: SSAValue, user: Operation, *, written: bool = False
    ) -> imperative.PointerOp:
        """`root` is an argument or an allocation of the function, or a value of its new body."""
        host = self.host
        if root not in self.pointers:
            given, each, length = host.arguments.get(root, root), None, None
            if isinstance(root.owner, memref.AllocOp):
                length = prod(static_shape(root, user))
                each = round_up(max(length, 1), SPLIT_BYTES)
                self.most_cores = self.most_cores or (_MOST_CORES if is_kernel(user) else 1)
                sizes = [each * self.most_cores]
                given = host.insert(
                    vec.AllocOp(sizes, tensor_type(sizes, scalar_type(root.type)))
                ).result
            elif strided_layout(root.type) or not (
                isinstance(given, BlockArgument) or is_tensor(root.type)
            ):
                raise error_at(
                    user, "on Ascend, loops and views take only dense arguments and allocations"
                )
            count = host.product(host.sizes(given)) if length is None else length
            if isinstance(count, int):
                size = self.builder.constant(casts.scalar(count, I64), I64)
            else:
                size = host.passed(count)
            op = imperative.PointerOp(
                host.passed(given), size, result=imperative.PointerType(), each=each
            )
            op.location = self.function.location
            self.host.kernel.body.block.insert_op_before(op, self.loop)
            self.pointers[root] = op
        if written:
            self.pointers[root].written = UnitAttr()
        return self.pointers[root]

    def _load_whole(self, value: SSAValue, given: SSAValue, user: Operation) -> None:
        array, pointer = self.arrays.of[value], self._pointer(given, user).result
        zero = self.emit.constant(0, array.element)
        box = Box(value, 0, [Axis(array.length, 1, array.length)])
        if array.length:
            self._transfer(imperative.LoadBoxOp, pointer, self.array(value), zero, box)

    def finish(self, op: ReturnOp) -> None:
        host = self.host
        for value in op.operands:
            if is_memref(value.type) and value in host.arguments:
                self.results.append(host.arguments[value])
                continue
            if not is_tensor(value.type):
                hint = "return a tensor, or write into a memref argument"
                raise error_at(
                    op, f"on Ascend, a function with loops cannot return a {value.type}", hint
                )
            self.results.append(
                host.insert(vec.AllocOp(static_shape(value, op), value.type)).result
            )
            pointer = self._pointer(self.results[-1], op, written=True)
            length = self.arrays.of[value].length
            box, temp = Box(value, 0, [Axis(length, 1, length)]), self.builder.reserved["tmpLocal"]
            if length:
                self._transfer(imperative.StoreBoxOp, pointer.result, self.array(value), temp, box)

    def _transfer(
        self,
        verb: type[imperative.BoxOp],
        pointer: SSAValue,
        tensor: SSAValue,
        extra: SSAValue,
        box: Box,
        *picks: SSAValue,
        is_on: SSAValue | None = None,
        **settings: Any,
    ) -> None:
        numbers = [n for a in box.axes for n in (self._count(a, is_on), self.scalar(a.stride))]
        operands = pointer, tensor, extra, self.scalar(box.offset), *numbers, *picks
        self.builder.add(verb(*operands, extents=box.extents, **settings))

    def _count(self, axis: Axis, is_on: SSAValue | None) -> SSAValue:
        """The lanes that are on along the axis. `is_on` is a scalar mask, for all of them."""
        emit, count = self.emit, self.scalar(axis.count)
        count = emit.apply("mul", count, self.scalar(axis.factor)) if axis.factor > 1 else count
        return emit.apply("select", is_on, count, self.scalar(0)) if is_on else count

    def access(self, op: tile.AccessOp) -> None:
        """Through a memref that was chosen at run time, it is one access for each candidate."""
        if is_fixed(chosen := root_of(op.memory)):
            self._access(op, chosen)
            return
        variables, candidates = self._variables(op.results), roots_of(chosen)
        allocations = (x for maker in self.arrays.start for x in maker.results)
        for root in (x for x in (*self.function.args, *allocations) if x in candidates):
            if scalar_type(root.type) == scalar_type(chosen.type):
                is_it = self.emit.apply("veq", self.scalar(chosen), self.scalar(root))
                with self._inside(ascend.IfOp(is_it, condition=Condition.TRUE)):
                    self._access(op, root)
                    self._assign(op.results, variables, op.results)
        self._read(op.results, variables)

    def _access(self, op: tile.AccessOp, root: SSAValue) -> None:
        builder, is_load = self.builder, isinstance(op, tile.LoadOp)
        value = op.results[0] if is_load else op.operands[0]
        pointer = self._pointer(root, op, written=not is_load)
        if isinstance(op, tile.LoadOp) and not is_shaped(value.type):
            self._peek(op, pointer)
            return
        array, message = self.arrays.of[value], None if tile.is_speculative(op) else outside(op)
        if not array.length:
            return
        extra = builder.reserved["tmpLocal"]
        if isinstance(op, tile.LoadOp):
            extra = self.scalar(op.padding) if op.padding else self.emit.constant(0, array.element)
        mask, is_on = (op.mask, None) if op.mask and is_shaped(op.mask.type) else (None, op.mask)
        if op.indices:
            leading = op.indices.owner
            lanes = leading.count if isinstance(leading, tile.LeadingOp) else array.length
            box = Box(op.memory, 0, [Axis(lanes, 0, array.length)])
            self._limit_length(root, op)
        else:
            box = box_of(op.memory, static_shape(value, op), op).merged()
        if op.indices and op in self.tables:
            operands = self.tables[op], self.array(value), pointer.result, self.array(op.indices)
            count = self._count(box.axes[0], is_on and self.scalar(is_on))
            rest = (
                builder.reserved["tmpLocal"],
                count,
                extra,
                *map(self.array, filter(None, [mask])),
            )
            builder.add(imperative.LookUpOp(*operands, *rest, message=message))
            return
        if len(box.axes) > imperative.MOST_BOX_AXES:
            raise error_at(op, f"on Ascend, a view has at most {imperative.MOST_BOX_AXES} axes")
        by_lanes = not box.suits_dma or bool(mask and not is_load)
        how = "an indexed" if op.indices else "a masked" if mask else "a strided"
        what = f"{how} {op.name.removeprefix('tile.')} of {array.element}"
        settings: dict[str, Any] = {"by_lanes": by_lanes, "message": message}
        settings |= {"indexed": bool(op.indices), "masked": bool(mask)}
        settings["slow"] = builder.slow(op, what, array.length * by_lanes)
        if isinstance(op, tile.AtomicOp):
            settings["atomic"] = ascend.Atomic(steps.ATOMIC_KINDS[op.fun.data].lower())
        if not is_load and Feature.PADDED_DMA not in self.target.features:
            # A short row goes through the scalar cache, which writes whole lines.
            row = box.axes[-1]
            is_long = isinstance(row.count, int) and row.count * row.factor >= box.block_lanes
            self.most_cores = self.most_cores if is_long and message and not by_lanes else 1
        self._transfer(
            imperative.LoadBoxOp if is_load else imperative.StoreBoxOp,
            *(pointer.result, self.array(value), extra, box),
            *map(self.array, filter(None, (op.indices, mask))),
            is_on=is_on and self.scalar(is_on),
            **settings,
        )

    def _limit_length(self, root: SSAValue, user: Operation) -> None:
        host = self.host
        if root in host.arguments:
            length = host.product(host.sizes(host.arguments[root]))
            host.location = user.location
            host.insert(vec.CheckOp("inside", [0, length, 1, LONGEST_AXIS], TOO_LONG))

    def _peek(self, op: tile.LoadOp, pointer: imperative.PointerOp) -> None:
        emit, extents = self.emit, [1] * len(shape_of(op.memory.type))
        offset = self.scalar(box_of(op.memory, extents, op).offset)
        holds = emit.apply("vult", offset, pointer.length)
        if op.mask:
            is_on = self.scalar(op.mask)
            holds = emit.apply("select", is_on, holds, emit.constant(1, I1))
            offset = emit.apply("select", is_on, offset, self.scalar(-1))
        if not tile.is_speculative(op):
            self._require(holds, outside(op), offset, pointer.length)
        type = register_type(element_of(op.result.type))
        self.scalars[op.result] = self.builder.value(
            imperative.PeekOp(pointer.result, offset, result=type)
        )

    def address(self, op: memref.AddressOp) -> None:
        pointer = self._pointer(root_of(op.source), op).result
        address = imperative.AddressOfOp(pointer, result=register_type(I64))
        self.scalars[op.result] = self.builder.value(address)


def outside(op: Operation) -> str:
    assert isinstance(op, tile.AccessOp)
    verb, name = "reads" if isinstance(op, tile.LoadOp) else "writes", root_of(op.memory).name_hint
    return f"a lane that no mask turns off {verb} out of bounds of {name or 'a pointer'}"
