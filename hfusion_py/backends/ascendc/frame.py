"""What the printers of one kernel share: the C++ for each value, and for the current tile."""

import re
from itertools import chain, count
from typing import NamedTuple

from xdsl.ir import SSAValue

from hfusion_py.backends.ascendc import text
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend.imperative import ComputeOp
from hfusion_py.dialect.vec import Packing, Shape
from hfusion_py.numerics.elements import Element
from hfusion_py.targets.ascend import BLOCK_BYTES, TRANSPOSED_LANES
from hfusion_py.targets.instructions import C_TYPES


def c_type(element: Element, *, unsigned: bool = False) -> str:
    return "u" * (unsigned and element.is_int and not element.is_bool) + C_TYPES[element.name]


def tensor_type(tensor: SSAValue) -> str:
    return "uint8_t" if tensor.type == ascend.BYTES else c_type(ascend.tile_in(tensor).element)


class Tensor(NamedTuple):
    """A C++ expression of type `LocalTensor<type>`."""

    text: str
    type: str

    def viewed(self, type: str) -> str:
        return self.text if type == self.type else f"{self.text}.ReinterpretCast<{type}>()"


class Frame:
    """The naming state of one kernel. One with a single row is *flat*, and prints no `rows`."""

    def __init__(
        self, kernel: ascend.KernelOp, names: list[str], inner: ComputeOp | None = None
    ) -> None:
        """`names` has the C++ name of each kernel argument. An `inner` op has its own tile."""
        self.kernel, self.sizes = kernel, (inner or kernel).sizes
        self.reduced_shape = (inner or kernel).reduced_shape
        self.names: dict[SSAValue, str] = dict(zip(kernel.body.block.args, names, strict=True))
        """The C++ names of the arguments, queues and buffers."""
        self.tensors: dict[SSAValue, Tensor] = {}
        self.scalars: dict[SSAValue, str] = {}
        self.taken: set[str] = set()
        self.is_flat = self.sizes[-2] == 1
        self.rows = "1" if self.is_flat else "rows"
        self.pitch = "PadTo(columns, ALIGNMENT)" if self.is_flat else "pitch"
        self.count = "columns" if self.is_flat else "count"
        self.starts = [*(f"loop{axis}" for axis in range(len(self.sizes) - 2)), "row", "column"]
        """For each axis, the member that holds the tile's first index."""
        self.walked: set[str] = set()
        """Which of `row` and `column` the enclosing scalar loops walk, by `r` and `c`."""
        self.reduces_rows = not self.reduced_shape.has_rows
        self.reduces_columns = not self.reduced_shape.has_columns

    def new_name(self, value: SSAValue, kind: str) -> str:
        """A fresh name for `value`. It contains `kind`, so it cannot be a keyword or a member."""
        stem = re.sub(r"^[\d_]+|\W", "", value.name_hint or "", flags=re.ASCII)
        stem = stem if kind in stem else (stem or "unnamed") + kind
        numbered = (stem.replace(kind, f"{n}{kind}", 1) for n in count(2))
        name = next(one for one in chain([stem], numbered) if one not in self.taken)
        self.taken.add(name)
        return name

    def tensor(self, value: SSAValue, type: str = "") -> str:
        return self.tensors[value].viewed(type or tensor_type(value))

    def scalar(self, value: SSAValue) -> str:
        if value in self.scalars:
            return self.scalars[value]
        element = vec.tile_of(value).element
        if isinstance(value.owner, vec.ConstantOp):
            return text.literal(value.owner.array, element)
        field = f"tiling.{self.names[value]}"
        return text.from_float(field, element) if element.is_float else field

    def array(self, value: SSAValue) -> str:
        return f"{self.names[value]}Gm"

    def index(self, index: vec.Index) -> str:
        return text.integer(index) if isinstance(index, int) else f"tiling.{self.names[index]}"

    def moves_along(self, axis: int) -> bool:
        return self.sizes[axis] != 1 or axis == len(self.sizes) - 1

    def offset(self, view: vec.View) -> str:
        """The view's offset at the current lane or, outside lane loops, at the tile's first."""
        terms = [
            (f"({start} + {start[0]})" if start in self.walked else start, self.index(stride))
            for axis, (start, stride) in enumerate(zip(self.starts, view.strides, strict=True))
            if self.moves_along(axis)
        ]
        return text.affine(self.index(view.offset), terms)

    def lanes(self, shape: Shape) -> str:
        return text.lanes_of(shape, self.rows, "columns", self.count)

    def transposed_pitch(self, tile: vec.TileType) -> str:
        return f"PadTo(rows, {max(block_lanes(tile), TRANSPOSED_LANES)})"

    def lane(self, tile: vec.TileType) -> str:
        """Where the current lane lies in a tensor."""
        r, c = (start[0] if start in self.walked else "0" for start in ("row", "column"))
        if tile.packing is Packing.TRANSPOSED:
            return f"{c} * {self.transposed_pitch(tile)} + {r}"
        full = c if r == "0" else "r * pitch" + " + c" * (c != "0")
        lane = "0" if tile.shape is Shape.SCALAR else text.lanes_of(tile.shape, r, c, full)
        return f"({lane}) * {block_lanes(tile)}" if tile.packing is Packing.BLOCKS else lane


def block_lanes(tile: vec.TileType) -> int:
    return BLOCK_BYTES // tile.element.bytes
