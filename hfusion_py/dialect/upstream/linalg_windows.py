"""`linalg`'s pooling ops, and its convolutions that do not mix channels."""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.checks import (
    verify_arithmetic_type,
    verify_conversion,
    verify_destinations,
)
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import DestinationOp
from hfusion_py.dialect.constants import constant_array
from hfusion_py.dialect.types import element_of, is_shaped, scalar_type, shape_of, tensor_type
from hfusion_py.dialect.upstream.linalg_loops import verify_maps
from hfusion_py.dialect.upstream.linalg_matmuls import parse_two_inputs
from hfusion_py.numerics.elements import I64

_SPATIAL = "dhw"


class WindowedOp(DestinationOp):
    """Combines each window of `source`, converted to the element type of `init`, into `init`.

    A convolution weighs the window by `kernel`. Pooling takes only the shape of `kernel`.
    """

    LAYOUTS: ClassVar[tuple[str, str, str]]
    """A letter for each dimension of each operand. The windows slide along `d`, `h` and `w`."""
    POOLING: ClassVar[str] = ""
    """`sum`, `max`, `min`, `max_unsigned` or `min_unsigned`. A convolution has none."""

    source = operand_def()
    kernel = operand_def()
    init = operand_def()
    res = var_result_def()
    strides = opt_prop_def(Attribute)
    dilations = opt_prop_def(Attribute)

    @property
    def _spatial(self) -> list[str]:
        return [letter for letter in self.LAYOUTS[0] if letter in _SPATIAL]

    def _steps(self, name: str) -> list[int]:
        given, rank = self.properties.get(name), len(self._spatial)
        if given is None:
            return [1] * rank
        if getattr(given, "type", None) != tensor_type([rank], I64):
            raise Invalid(f"{name} must be a dense constant of {rank} i64")
        return [int(step) for step in np.broadcast_to(constant_array(given), rank)]

    @property
    def iterators(self) -> list[str]:
        return ["parallel"] * len(self.LAYOUTS[2]) + ["reduction"] * len(self._spatial)

    @property
    def maps(self) -> list[AffineMap]:
        """As a `linalg.generic` has them."""
        source, kernel, result = self.LAYOUTS
        loops = {letter: AffineExpr.dimension(n) for n, letter in enumerate(result)}
        taps = {one: AffineExpr.dimension(n) for n, one in enumerate(self._spatial, len(result))}
        steps = zip(taps, self._steps("strides"), self._steps("dilations"), strict=True)
        windows = {one: loops[one] * stride + taps[one] * step for one, stride, step in steps}
        return [
            AffineMap(len(loops) + len(taps), 0, tuple(map((loops | own).__getitem__, layout)))
            for layout, own in ((source, windows), (kernel, taps), (result, {}))
        ]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return parse_two_inputs(cls, parser, {})

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes | self.properties)
        syntax.print_group(printer, "ins", [self.source, self.kernel])
        syntax.print_group(printer, "outs", [self.init])
        syntax.print_arrow_types(printer, self.result_types)

    def verify_(self) -> None:
        verify_destinations(self, [self.source, self.kernel], [self.init])
        verify_arithmetic_type(self.init.type)
        names = "the input", "the kernel", "outs"
        for name, value, layout in zip(names, self.operands, self.LAYOUTS, strict=True):
            if not is_shaped(value.type) or len(shape_of(value.type)) != len(layout):
                raise Invalid(f"{name} must have rank {len(layout)}, not be {value.type}")
            verify_conversion(scalar_type(value.type), scalar_type(self.init.type))
        if self.POOLING.endswith("unsigned") and element_of(self.init.type).is_float:
            raise Invalid(f"takes integers, not {scalar_type(self.init.type)}")
        verify_maps(self.operands, self.maps, len(self.iterators))


def _ops() -> Iterator[type[WindowedOp]]:
    def declared(name: str, *layouts: str, pooling: str = "") -> type[WindowedOp]:
        class_name = f"{name.title().replace('_', '')}Op"
        members = {"LAYOUTS": layouts, "POOLING": pooling}
        return irdl_op_definition(
            syntax.declare(WindowedOp, class_name, f"linalg.{name}", **members)
        )

    for space in "w", "hw", "dhw":
        last, first, conv = f"n{space}c", f"nc{space}", f"conv_{len(space)}d"
        unsigned = ("max_unsigned", "min_unsigned") * (space != "dhw")
        for kind in "sum", "max", "min", *unsigned:
            yield declared(f"pooling_{last}_{kind}", last, space, last, pooling=kind)
        for kind in ("sum", "max") * (space != "dhw"):
            yield declared(f"pooling_{first}_{kind}", first, space, first, pooling=kind)
        yield declared(conv, space, space, space)
        yield declared(f"depthwise_{conv}_{first}_c{space}", first, f"c{space}", first)
        for more in "", "m":
            name = f"depthwise_{conv}_{last}_{space}c{more}"
            yield declared(name, last, f"{space}c{more}", last + more)


WINDOWED_OPS = tuple(_ops())
globals().update((op.__name__, op) for op in WINDOWED_OPS)  # Where pickle looks for them.
