"""Builds the ops of a program, and writes its local kernels out as `ascend.compute`."""

import re
from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Operation, SSAValue

from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend import imperative
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.vec import Shape, tile_of
from hfusion_py.errors import warn_at
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.convert.builder import AscendBuilder, scalar_type
from hfusion_py.lowering.ascend.convert.calls import Calls
from hfusion_py.lowering.ascend.convert.transfers import Transfers
from hfusion_py.lowering.ascend.programs.kernels import Layout, Way
from hfusion_py.lowering.ascend.slots import TEMP_BUFFER
from hfusion_py.lowering.buffers import storage_of
from hfusion_py.numerics.elements import Element
from hfusion_py.targets import AscendTarget

ARENA = "arenaBuffer"
_NOT_SLOW = 64
"""A scalar loop over no more lanes than this is not worth a warning."""


def array_type(element: Element) -> ascend.TensorType:
    return ascend.TensorType(vec.TileType.of(element, Shape.COLUMN))


def local_name(wanted: str) -> str:
    first, *rest = re.findall(r"[A-Za-z][A-Za-z0-9]*", wanted[:48]) or ["value"]
    return "".join([first, *map(str.title, rest), "Local"])


class ProgramBuilder(AscendBuilder):
    """One builder serves the whole program: `source` is the local kernel being written."""

    def __init__(self, kernel: ascend.KernelOp, stub: vec.KernelOp, target: AscendTarget) -> None:
        self.kernel, self.source, self.target = kernel, stub, target
        self.block, self.location = kernel.body.block, kernel.location
        self.reserved, self.arguments, self._constants = {}, {}, {}
        self._tensors: dict[SSAValue, SSAValue] = {}
        self._warned: set[object] = set()

    def slow(self, op: Operation, what: str, lanes: int) -> str | None:
        """Warns of a scalar loop, and gives its description."""
        if lanes <= _NOT_SLOW:
            return None
        if (key := (location_of(op), what)) not in self._warned:
            self._warned.add(key)
            warn_at(
                key[0], f"{what} runs as a scalar loop on {self.target.name}, which is very slow"
            )
        return what

    def tensor(self, value: SSAValue) -> SSAValue:
        whole = self._tensors[storage_of(value)]
        if ascend.tile_in(whole) == value.type:
            return whole
        return self.value(ascend.ViewOp(whole, result=ascend.TensorType(tile_of(value))))

    def whole(self, buffer: str, name: str, type: Attribute = ascend.BYTES) -> SSAValue:
        assert buffer == TEMP_BUFFER
        return self.reserved["tmpLocal"]

    def compute(self, layout: Layout, scratch: int, given: Callable[[SSAValue], SSAValue]) -> None:
        """`given` has the scalar or the array for each value that the launch passes."""
        local = layout.local
        self.source, kernel = local.kernel, local.kernel
        passed = {own: given(value) for own, value in local.passed.items()}
        by_lanes = {op.buffer for op, way in layout.ways.items() if way is Way.LANES}
        by_lanes.update(
            x for op in kernel.body_ops() if vec.ADDRESS in op.attributes for x in op.operands
        )
        bound = [
            own
            for own in passed
            if (own in by_lanes and own in local.arrays) or own.type == IndexType()
        ]
        op = imperative.ComputeOp(
            *(passed[own] for own in bound),
            arguments=[own.type for own in bound],
            space=local.sizes,
            reduces=kernel.reduced or None,
            tile=[*layout.steps[-2:], local.alignment],
        )
        self.arguments = passed | dict(zip(bound, op.body.block.args, strict=True))
        with self.inside(op):
            self._declare_tiles(layout, scratch, passed)
            for inner in kernel.body_ops():
                self.location = inner.location
                if steps.is_lone_check(inner):
                    with self.inside(ascend.LanesOp(shape=Shape.SCALAR)):
                        Transfers(self).check(inner)
                elif isinstance(inner, vec.MemoryOp) and inner in layout.ways:
                    self._move(inner, layout, passed[inner.buffer])
                elif isinstance(inner, vec.TileOp) and vec.ADDRESS not in inner.attributes:
                    Calls(self).compute(inner)

    def _declare_tiles(
        self, layout: Layout, scratch: int, passed: dict[SSAValue, SSAValue]
    ) -> None:
        """Values of one type in one place have one name."""
        declared: dict[object, SSAValue] = {}
        for op in (op for op in layout.local.ops if isinstance(op, vec.TileOp)):
            value, type = op.results[0], ascend.TensorType(op.tile)
            if access := layout.windows.get(value):
                array = passed[access.buffer]
                if not (layout.is_single and access.view.offset == 0) and access not in declared:
                    window = imperative.WindowOp(array, result=array.type)
                    declared[access] = self.addressed(window, access.view)
                    declared[access].name_hint = local_name(
                        f"{layout.local.arrays[access.buffer].name} tile"
                    )
                self._tensors[value] = declared.get(access, array)
            elif value in layout.offsets:
                key = offset, _ = scratch + layout.offsets[value], op.tile.element
                if key not in declared:
                    view = ascend.ViewOp(self.reserved[ARENA], offset=offset or None, result=type)
                    declared[key] = self.value(
                        view, local_name(value.name_hint or steps.origin_of(op))
                    )
                self._tensors[value] = declared[key]

    def _move(self, op: vec.MemoryOp, layout: Layout, array: SSAValue) -> None:
        way, is_store = layout.ways[op], isinstance(op, vec.StoreOp)
        if way is Way.IN_PLACE:
            return
        tensor = self.tensor(op.operands[0] if is_store else op.results[0])
        if way is not Way.LANES:
            move = (imperative.PackOp if is_store else imperative.UnpackOp)(
                *(tensor, array, self.reserved["tmpLocal"]),
                gathered=way is Way.GATHER and layout.local.arrays[op.buffer].length,
                joined=layout.is_joined(op),
            )
            self.addressed(move, op.view)
            return
        tile = ascend.tile_in(tensor)
        what = "the gather" if op.lookups else "an unaligned move in UB"
        slow = self.slow(op, f"{what} on {tile.element}", _lanes(tile.shape, layout.local.sizes))
        with self.inside(ascend.LanesOp(shape=tile.shape, slow=slow)):
            if is_store:
                lane = self.value(ascend.GetOp(tensor, result=scalar_type(tile.element)))
                write = imperative.WriteOp(self.arguments[op.buffer], lane)
                self.addressed(write, op.view)
            else:
                self.add(ascend.SetOp(tensor, Transfers(self).scalar(op.results[0])))


def _lanes(shape: Shape, sizes: Sequence[int]) -> int:
    return (sizes[-2] if shape.has_rows else 1) * (sizes[-1] if shape.has_columns else 1)
