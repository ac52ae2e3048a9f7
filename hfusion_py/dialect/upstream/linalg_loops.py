"""The `linalg` ops that have loops of their own, matmuls aside."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    I64,
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    IndexType,
    IntegerAttr,
    StringAttr,
    i64,
)
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    SameVariadicOperandSize,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect

from hfusion_py.dialect.attributes import IteratorTypeAttr
from hfusion_py.dialect.base import bodies, syntax
from hfusion_py.dialect.base.checks import (
    FLOAT,
    results_for,
    verify_axis,
    verify_destinations,
    verify_like,
    verify_shape,
)
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import DestinationOp
from hfusion_py.dialect.effects import OperandEffects
from hfusion_py.dialect.interfaces import Coordinate, Pattern, SizeRules, Sizes, TensorOp
from hfusion_py.dialect.types import INDEX, Shape, is_shaped, scalar_type, shape_of


@irdl_op_definition
class YieldOp(bodies.TerminatorOp):
    name = "linalg.yield"


def _without(shape: Shape, dimensions: Sequence[int]) -> Shape:
    """`shape` less its `dimensions`, which must be valid."""
    if len(set(dimensions)) != len(dimensions) or not all(0 <= d < len(shape) for d in dimensions):
        raise Invalid(f"dimensions {list(dimensions)} must be distinct and below {len(shape)}")
    return tuple(size for axis, size in enumerate(shape) if axis not in dimensions)


def _parse_axes(parser: Parser, keyword: str) -> list[int]:
    parser.parse_keyword(keyword)
    parser.parse_punctuation("=")
    return syntax.parse_ints(parser)


class RearrangingOp(DestinationOp):
    """`name ins(%source) outs(%init) keyword = [...]`. The scalar region is implied, not held."""

    KEYWORD: ClassVar[str]

    source = operand_def()
    init = operand_def()
    res = var_result_def()

    def __init__(self, source: SSAValue, init: SSAValue, axes: Sequence[int]) -> None:
        super().__init__(
            operands=[source, init],
            result_types=[results_for([init])],
            properties={self.KEYWORD: syntax.int_array(axes)},
        )

    @property
    def pattern(self) -> Pattern:
        return Pattern.VIEW

    def result_shape(self, rules: SizeRules) -> Sizes:
        shape = rules.shape(self.init)
        read = [shape[dim or 0] for dim, _, _ in self.coordinates or ()]
        rules.require_equal(rules.shape(self.source), read, "the input and the output")
        return shape

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        attributes = parser.parse_optional_attr_dict()
        ins, inits = syntax.parse_group(parser, "ins"), syntax.parse_group(parser, "outs")
        if len(ins) != 1 or len(inits) != 1:
            parser.raise_error(f"{cls.name} takes one value in ins and one in outs", start)
        op = cls(ins[0], inits[0], _parse_axes(parser, cls.KEYWORD))
        op.attributes = attributes | parser.parse_optional_attr_dict()
        return op

    def print(self, printer: Printer) -> None:
        axes = self.properties[self.KEYWORD]
        assert isinstance(axes, DenseArrayBase)
        syntax.print_group(printer, "ins", [self.source])
        syntax.print_group(printer, "outs", [self.init])
        syntax.write(printer, f" {self.KEYWORD} = [", syntax.ints_in(axes), "]", self.attributes)

    def verify_(self) -> None:
        verify_destinations(self, [self.source], [self.init])
        if not is_shaped(self.source.type):
            raise Invalid(f"ins must be shaped, not {self.source.type}", "use linalg.fill")
        if scalar_type(self.source.type) != scalar_type(self.init.type):
            raise Invalid(f"the elements of {self.source.type} and {self.init.type} differ")


@irdl_op_definition
class BroadcastOp(RearrangingOp):
    name = "linalg.broadcast"
    KEYWORD: ClassVar[str] = "dimensions"

    axes = prop_def(DenseArrayBase, prop_name="dimensions")

    @property
    def dimensions(self) -> tuple[int, ...]:
        """The dimensions of `init` that `source` lacks."""
        return syntax.ints_in(self.axes)

    @property
    def coordinates(self) -> Sequence[Coordinate]:
        added, rank = self.dimensions, len(shape_of(self.init.type))
        return [Coordinate(dim) for dim in range(rank) if dim not in added]

    def verify_(self) -> None:
        super().verify_()
        verify_shape(self.source, _without(shape_of(self.init.type), self.dimensions))


@irdl_op_definition
class TransposeOp(RearrangingOp):
    name = "linalg.transpose"
    KEYWORD: ClassVar[str] = "permutation"

    axes = prop_def(DenseArrayBase, prop_name="permutation")

    @property
    def permutation(self) -> tuple[int, ...]:
        """Dimension `i` of the result is dimension `permutation[i]` of `source`."""
        return syntax.ints_in(self.axes)

    @property
    def coordinates(self) -> Sequence[Coordinate]:
        order = self.permutation
        return [Coordinate(order.index(dim)) for dim in range(len(order))]

    def verify_(self) -> None:
        super().verify_()
        shape, permutation = shape_of(self.source.type), self.permutation
        if sorted(permutation) != list(range(len(shape))):
            raise Invalid(f"{list(permutation)} is not a permutation of {len(shape)} dimensions")
        verify_shape(self.init, tuple(shape[axis] for axis in permutation))


@irdl_op_definition
class ReduceOp(TensorOp, IRDLOperation):
    """The body takes an element of each of `ins`, then the accumulator of each of `inits`."""

    name = "linalg.reduce"

    ins = var_operand_def()
    inits = var_operand_def()
    res = var_result_def()
    axes = prop_def(DenseArrayBase, prop_name="dimensions")
    body = region_def("single_block")

    irdl_options = (SameVariadicOperandSize(),)
    traits = traits_def(OperandEffects())

    def __init__(
        self,
        ins: Sequence[SSAValue],
        inits: Sequence[SSAValue],
        dimensions: Sequence[int],
        body: Region,
    ) -> None:
        super().__init__(
            operands=[ins, inits],
            result_types=[results_for(inits)],
            properties={"dimensions": syntax.int_array(dimensions)},
            regions=[body],
        )

    @property
    def dimensions(self) -> tuple[int, ...]:
        return syntax.ints_in(self.axes)

    @property
    def combiner(self) -> str | None:
        """The reducer, if the body only combines its one input with its init."""
        return bodies.combiner_of(self.body.block)

    @property
    def pattern(self) -> Pattern:
        return Pattern.REDUCE if self.combiner else Pattern.HOST

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return self.inits

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return self.operands

    def result_shape(self, rules: SizeRules) -> Sizes:
        shape, reduced = rules.shape(self.inits[0]), self.dimensions
        kept = [n for dim, n in enumerate(rules.shape(self.ins[0])) if dim not in reduced]
        rules.require_equal(kept, shape, "the reduced input and the output")
        return shape

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        payload = bodies.parse_payload(parser)
        ins, inits = syntax.parse_group(parser, "ins"), syntax.parse_group(parser, "outs")
        if not ins or len(ins) != len(inits):
            parser.raise_error(f"{cls.name} takes as many values in outs as in ins", start)
        dimensions = _parse_axes(parser, "dimensions")
        attributes = parser.parse_optional_attr_dict()
        if payload:
            body = payload.body(parser, [*ins, *inits], inits[-1], YieldOp, last_first=True)
        else:
            body = bodies.parse_body(parser)
        op = cls(ins, inits, dimensions, body)
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        short = bodies.print_payload(printer, self.body, last_first=True)
        syntax.print_group(printer, "ins", self.ins)
        syntax.print_group(printer, "outs", self.inits)
        syntax.write(printer, " dimensions = [", self.dimensions, "]", self.attributes)
        if not short:
            bodies.print_body(printer, self.body)

    def verify_(self) -> None:
        ins, inits, dimensions = self.ins, self.inits, self.dimensions
        if not ins:
            raise Invalid("needs an input")
        verify_destinations(self, ins, inits)
        shape = shape_of(ins[0].type)
        kept = _without(shape, dimensions)
        if list(dimensions) != sorted(dimensions):
            raise Invalid("dimensions must be in increasing order", f"write {sorted(dimensions)}")
        for value, init in zip(ins, inits, strict=True):
            verify_shape(value, shape)
            verify_shape(init, kept)
        bodies.verify_body(self.body, _scalars([*ins, *inits]), YieldOp, _scalars(inits))


@irdl_op_definition
class SoftmaxOp(DestinationOp, syntax.FormattedOp):
    """`exp(x - max) / sum` along one dimension. Each step rounds to the element type."""

    name = "linalg.softmax"
    FORMAT: ClassVar[str] = (
        "attr-dict `dimension` `(` $dimension `)` `ins`($source) `outs`($init) (`->` type($res)^)?"
    )

    source = operand_def()
    init = operand_def()
    res = var_result_def()
    dimension = prop_def(IntegerAttr[I64])

    @property
    def dim(self) -> int:
        return self.dimension.value.data

    def verify_(self) -> None:
        verify_destinations(self, [self.source], [self.init])
        verify_like(self.source, self.init)
        verify_axis(self.dim, self.source)
        FLOAT.verify(scalar_type(self.source.type))


@irdl_op_definition
class MapOp(DestinationOp):
    """The body takes an element of each of `ins`, and none of `init`."""

    name = "linalg.map"

    ins = var_operand_def()
    init = operand_def()
    res = var_result_def()
    body = region_def("single_block")

    def __init__(self, ins: Sequence[SSAValue], init: SSAValue, body: Region) -> None:
        super().__init__(operands=[ins, init], result_types=[results_for([init])], regions=[body])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        payload = bodies.parse_payload(parser)
        ins, inits = syntax.parse_group(parser, "ins"), syntax.parse_group(parser, "outs")
        if len(inits) != 1:
            parser.raise_error(f"{cls.name} takes one value in outs", start)
        attributes = parser.parse_optional_attr_dict()
        body = (
            payload.body(parser, ins, inits[0], YieldOp) if payload else bodies.parse_body(parser)
        )
        op = cls(ins, inits[0], body)
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        short = bodies.print_payload(printer, self.body)
        syntax.print_group(printer, "ins", self.ins)
        syntax.print_group(printer, "outs", [self.init])
        printer.print_op_attributes(self.attributes)
        if not short:
            bodies.print_body(printer, self.body)

    def verify_(self) -> None:
        verify_destinations(self, self.ins, [self.init])
        for value in self.ins:
            verify_shape(value, shape_of(self.init.type))
        bodies.verify_body(self.body, _scalars(self.ins), YieldOp, _scalars([self.init]))


@irdl_op_definition
class GenericOp(TensorOp, IRDLOperation):
    name = "linalg.generic"

    ins = var_operand_def()
    inits = var_operand_def()
    res = var_result_def()
    indexing_maps = prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = prop_def(ArrayAttr[IteratorTypeAttr])
    doc = opt_prop_def(StringAttr)
    library_call = opt_prop_def(StringAttr)
    body = region_def("single_block")

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(OperandEffects())

    def __init__(
        self,
        ins: Sequence[SSAValue],
        inits: Sequence[SSAValue],
        maps: Sequence[AffineMap],
        iterators: Sequence[str],
        body: Region,
    ) -> None:
        super().__init__(
            operands=[ins, inits],
            result_types=[results_for(inits)],
            properties={
                "indexing_maps": ArrayAttr(map(AffineMapAttr, maps)),
                "iterator_types": ArrayAttr(map(IteratorTypeAttr, iterators)),
            },
            regions=[body],
        )

    @property
    def maps(self) -> tuple[AffineMap, ...]:
        """From the loop indices to the indices of each of `ins`, then of `inits`."""
        return tuple(attr.data for attr in self.indexing_maps)

    @property
    def iterators(self) -> tuple[str, ...]:
        """Each is "parallel" or "reduction"; or the vendor's "gather", which runs in order."""
        return tuple(attr.data for attr in self.iterator_types)

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return self.inits

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        header = parser.parse_optional_attribute()
        if not isinstance(header, DictionaryAttr):
            parser.raise_error("expected {indexing_maps = [...], iterator_types = [...]}", start)
        attributes = dict(header.data)
        if isinstance(kinds := attributes.get("iterator_types"), ArrayAttr):
            attributes["iterator_types"] = ArrayAttr(
                IteratorTypeAttr(k.data) if isinstance(k, StringAttr) else k for k in kinds
            )
        ins, inits = syntax.parse_group(parser, "ins"), syntax.parse_group(parser, "outs")
        if parser.parse_optional_keyword("attrs"):
            parser.parse_punctuation("=")
            attributes |= parser.parse_optional_attr_dict()
        body = parser.parse_region()
        types = syntax.parse_arrow_types(parser) or []
        op = cls.build(operands=[ins, inits], result_types=[types], regions=[body])
        op.attributes = attributes
        bodies.claim_properties(op, parser)
        return op

    def print(self, printer: Printer) -> None:
        kinds = ArrayAttr(StringAttr(kind.data) for kind in self.iterator_types)
        header = self.properties | {"iterator_types": kinds}
        printer.print_op_attributes(header, reserved_attr_names=["operandSegmentSizes"])
        syntax.print_group(printer, "ins", self.ins)
        syntax.print_group(printer, "outs", self.inits)
        if self.attributes:
            syntax.write(printer, " attrs =", self.attributes)
        printer.print_string(" ")
        printer.print_region(self.body)
        syntax.print_arrow_types(printer, self.result_types)

    def verify_(self) -> None:
        operands, maps = list(self.operands), self.maps
        verify_destinations(self, self.ins, self.inits)
        if len(maps) != len(operands):
            raise Invalid(f"needs one indexing map per operand: {len(operands)}, not {len(maps)}")
        bodies.verify_body(self.body, _scalars(operands), YieldOp, _scalars(self.inits))
        loops = len(self.iterator_types)
        for value, map in zip(operands, maps, strict=True):
            rank = len(shape_of(value.type))
            if (map.num_dims, map.num_symbols, len(map.results)) != (loops, 0, rank):
                raise Invalid(
                    f"the map {map} of {value.type} must take {loops} loop indices and no symbol, "
                    f"and give {rank} indices"
                )
        verify_maps(operands, maps, loops)


def verify_maps(operands: Sequence[SSAValue], maps: Sequence[AffineMap], loops: int) -> None:
    """Each loop has one trip count, from the dimensions that it indexes directly, and fits."""
    sizes: list[set[int | None]] = [set() for _ in range(loops)]
    for value, map in zip(operands, maps, strict=True):
        for size, index in zip(shape_of(value.type), map.results, strict=True):
            if isinstance(index, AffineDimExpr):
                sizes[index.position].add(size)
    for loop, found in enumerate(sizes):
        if not found:
            raise Invalid(f"no operand gives the size of loop d{loop}")
        found.discard(None)
        if len(found) > 1:
            listed = " and ".join(sorted(str(size) for size in found))
            raise Invalid(f"the operands disagree on the size of loop d{loop}: {listed}")
    last = [size - 1 for found in sizes for size in found if size]
    for value, map in zip(operands, maps, strict=True) if len(last) == loops else ():
        for corner in ([0] * loops, last):
            for size, at in zip(shape_of(value.type), map.eval(corner, []), strict=True):
                if at < 0 or (size is not None and at >= size):
                    raise Invalid(f"the map {map} reaches outside {value.type}")


@irdl_op_definition
class IndexOp(syntax.FormattedOp):
    """The index of one loop of the op around it."""

    name = "linalg.index"
    FORMAT: ClassVar[str] = "$dim attr-dict `:` type($result)"

    loop = prop_def(IntegerAttr[I64], prop_name="dim")
    result = result_def(IndexType)

    traits = traits_def(NoMemoryEffect())

    def __init__(self, dim: int) -> None:
        super().__init__(result_types=[INDEX], properties={"dim": IntegerAttr(dim, i64)})

    @property
    def dim(self) -> int:
        return self.loop.value.data

    def verify_(self) -> None:
        match parent := self.parent_op():
            case GenericOp():
                loops = len(parent.iterator_types)
            case MapOp() | ReduceOp():
                loops = len(shape_of(parent.operands[0].type))
            case _:
                raise Invalid("must be in the body of a linalg op")
        if not 0 <= self.dim < loops:
            raise Invalid(f"there is no loop {self.dim}: {parent.name} has {loops}")


def _scalars(values: Sequence[SSAValue]) -> list[Attribute]:
    return [scalar_type(value.type) for value in values]
