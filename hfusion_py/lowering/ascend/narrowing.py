"""Uses range analysis to narrow i64 to i32, and to drop clamps and fix-ups. No result changes."""

from collections.abc import Iterator
from dataclasses import replace
from math import isnan, prod

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import BlockArgument, Operation, SSAValue

from hfusion_py.analysis.ranges import Range, Ranges
from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.upstream import arith
from hfusion_py.dialect.vec import Shape, tile_of
from hfusion_py.lowering.ascend.floats import ROUNDING
from hfusion_py.lowering.ascend.tables import LONGEST_AXIS, TOO_LONG, lane_lookup
from hfusion_py.lowering.ascend.trigonometry import CIRCULAR, LIBRARY_LIMIT
from hfusion_py.lowering.builder import VecBuilder, constant_of
from hfusion_py.numerics.elements import F16, F32, I32, I64
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Form

FITS_I32 = "fits_i32"
"""The attribute of a sum or a scan of i64 that 32 bits hold."""
SMALL_ANGLE = "small_angle"
"""The attribute of a sin, cos or tan whose angle the chip's library takes as it is."""

_I32, _SATURATING = Range.of_type(I32), CastRule(saturate=True)
_INSIDE_I32 = Range(_I32.low + 1, _I32.high - 1)
_AT_LEAST, _AT_MOST = ("maxf", "max_signed"), ("minf", "min_signed")
_CHOOSING = {"max_signed", "min_signed", "select"}
_COMPARES = {"veq", "vne", "vlt", "vle", "vgt", "vge"}
_ARITHMETIC = {"add", "sub", "mul", "absi", "vand", "div", "mod", "floordivsi", "ceildivsi", "gcd"}


def narrow(kernel: vec.KernelOp, launches: list[vec.LaunchOp], target: AscendTarget) -> None:
    given: dict[SSAValue, Range] = {}
    if len(launches) == 1:
        for buffer, passed in zip(kernel.body.block.args, launches[0].arguments, strict=True):
            if isinstance(buffer.type, vec.BufferType) and isinstance(
                passed.owner, arith.ConstantOp
            ):
                given[buffer] = Range.of_array(passed.owner.array)
    ranges = Ranges(kernel, given, LONGEST_AXIS)
    narrower = _Narrower(kernel, ranges, target)
    for op in list(kernel.body_ops()):
        if isinstance(op, vec.TileOp):
            narrower.visit(op)
    erase_dead(kernel.body.block)
    sizes = [kernel.sizes[axis] for axis in sorted(ranges.assumed) if narrower.demoted]
    for op in kernel.body_ops():
        if isinstance(op, vec.GatherOp) and lane_lookup(kernel, op, target):
            sizes += [lookup.extent for lookup in op.lookups]
    for launch in launches:
        for size in dict.fromkeys(sizes):
            if isinstance(size, BlockArgument):
                _limit_size(launch, [size])
        if narrower.counts:
            _limit_size(launch, [kernel.sizes[axis] for axis in kernel.reduced])


def _limit_size(launch: vec.LaunchOp, factors: list[vec.Index]) -> None:
    """Has the host check the product of these sizes of the kernel, some of which are dynamic."""
    size, *others = (launch.arguments[n.index] for n in factors if isinstance(n, BlockArgument))
    ops: list[Operation] = []
    for other in others:
        ops.append(arith.MuliOp(size, other))
        size = ops[-1].results[0]
    most = LONGEST_AXIS // max(prod(n for n in factors if isinstance(n, int)), 1)
    ops.append(vec.CheckOp("inside", [0, size, 1, most], TOO_LONG))
    assert launch.parent is not None
    for op in ops:
        op.location = launch.location
        launch.parent.insert_op_before(op, launch)


class _Narrower:
    def __init__(self, kernel: vec.KernelOp, ranges: Ranges, target: AscendTarget) -> None:
        self.kernel, self.ranges, self.target = kernel, ranges, target
        self.builder = VecBuilder(kernel.body.block)
        self.demoted, self.lacks_i64 = False, target.call("add", "i64") is None
        self.counts = False
        """Whether a count in i32 relies on the reduced axes being no longer, together, than one."""

    def visit(self, op: vec.TileOp) -> None:
        assert op.parent is not None
        if op.parent is not self.builder.block:
            self.builder = VecBuilder(op.parent)
        self.builder.before, self.builder.location = op, op.location
        result, new = op.results[0], None
        fits = self.ranges.of(result).within(_I32)
        if isinstance(op, vec.CastOp):
            new = self.cast(op)
        elif isinstance(op, vec.MapOp) and op.element == I64:
            new = self.in_i32(op) if self.lacks_i64 else None
        elif isinstance(op, vec.MapOp) and op.function in CIRCULAR:
            self.mark_angle(op)
        elif isinstance(op, vec.MapOp):
            new = self.bit_field(op)
        elif isinstance(op, vec.IotaOp) and op.tile.element == I64 and fits and self.lacks_i64:
            new = self.widened(self.builder.iota(I32, op.view))
        elif op.tile.element == I64 and (
            isinstance(op, vec.ScanOp) or (isinstance(op, vec.ReduceOp) and self.lacks_i64)
        ):
            self.mark_sum(op)
        elif (
            isinstance(op, vec.ArgReduceOp)
            and self.ranges.size(self.kernel.reduced[-1]) > LONGEST_AXIS
        ):
            raise error_at(op, TOO_LONG)
        self.demoted |= isinstance(op, vec.ArgReduceOp)
        if new is not None:
            # An iota that indexes memory is a window, and stays one.
            for use in list(result.uses):
                user = use.operation
                is_index = isinstance(user, vec.AccessOp) and result in user.index_tiles
                if not (is_index and isinstance(op, vec.IotaOp)):
                    user.operands[use.index] = new

    def cast(self, op: vec.CastOp) -> SSAValue | None:
        source, to, rule = op.source, op.tile.element, op.rule
        element = tile_of(source).element
        if rule.from_unsigned or element.is_bool:
            return None
        if element == I64 and self.lacks_i64 and self.ranges.of(source).within(_I32):
            source, element = self.saturated(source), I32
        whole = Range.of_type(to, unsigned=rule.to_unsigned)
        narrows = to.is_int and not to.is_bool and (element.is_float or to.bits < element.bits)
        if narrows and (rule.saturate or self.ranges.of(source).within(whole)):
            source, mode = self.unclamped(source, whole, rule.mode)
            rule = replace(rule, mode=mode, saturate=True)
        if (source, rule) == (op.source, op.rule):
            return None
        return self.builder.cast(source, to, rule)

    def unclamped(self, value: SSAValue, to: Range, mode: RoundMode) -> tuple[SSAValue, RoundMode]:
        """Strips from `value` the clamps and the rounding that a saturating cast does itself."""
        clamps = list(_clamps(value))
        value = clamps[-1][2] if clamps else value
        if all(float(_number(bound)).is_integer() for _, bound, _ in clamps) and (
            rounding := _rounding(value)
        ):
            value, mode = rounding
            inner = list(_clamps(value))
            clamps, value = clamps + inner, inner[-1][2] if inner else value
        for function, bound, _ in reversed(clamps):
            if _number(bound) > to.low if function in _AT_LEAST else _number(bound) < to.high:
                value = self.builder.apply(function, value, bound)
        return value, mode

    def saturated(self, value: SSAValue) -> SSAValue:
        """An i64 as the nearest i32."""
        op = value.owner
        if tile_of(value).element.is_bool:
            return value
        if isinstance(op, vec.BroadcastOp):
            return self.builder.broadcast(self.saturated(op.source), op.tile.shape)
        if isinstance(op, vec.MapOp) and op.function in _CHOOSING:
            return self.builder.apply(op.function, *map(self.saturated, op.ins))
        if isinstance(op, vec.CastOp) and tile_of(op.source).element.is_int:
            is_extension = tile_of(op.source).element != I64 and not op.rule.saturate
            if is_extension and self.ranges.of(value).within(_I32):
                return self.builder.cast(op.source, I32, op.rule)
        return self.builder.cast(value, I32, _SATURATING)

    def widened(self, value: SSAValue) -> SSAValue:
        self.demoted = True
        return (
            value if tile_of(value).element.is_bool else self.builder.cast(value, I64, CastRule())
        )

    def in_i32(self, op: vec.MapOp) -> SSAValue | None:
        operands = [self.ranges.of(value) for value in op.ins]
        fits = self.ranges.of(op.result).within(_I32)
        if op.function in _COMPARES:  # Saturating one side changes no comparison with the other.
            fits = any(one.within(_INSIDE_I32) for one in operands)
        elif op.function not in _CHOOSING:
            fits &= op.function in _ARITHMETIC and all(one.within(_I32) for one in operands)
        if not fits:
            return None
        return self.widened(self.builder.apply(op.function, *map(self.saturated, op.ins)))

    def mark_angle(self, op: vec.MapOp) -> None:
        angle, cast = op.ins[0], op.ins[0].owner
        is_half = isinstance(cast, vec.CastOp) and tile_of(cast.source).element == F16
        is_bounded = max(map(abs, self.ranges.of(angle))) < LIBRARY_LIMIT
        if is_bounded or (is_half and op.element == F32 and op.function != "tan"):
            op.attributes[SMALL_ANGLE] = UnitAttr()
            self.demoted |= is_bounded  # The bound may rest on the length of a dynamic axis.

    def mark_sum(self, op: vec.ReduceOp | vec.ScanOp) -> None:
        largest = max(map(abs, self.ranges.of(op.source)))
        chooses = isinstance(op, vec.ScanOp) and op.function in _CHOOSING
        if not (chooses or op.function == "add") or largest > _I32.high:
            return
        fits = chooses or largest * prod(map(self.ranges.size, self.kernel.reduced)) <= _I32.high
        is_dynamic = not all(isinstance(self.kernel.sizes[a], int) for a in self.kernel.reduced)
        if not fits and largest <= 1 and is_dynamic and self.lacks_i64:
            fits = self.counts = True
        if fits:
            op.operands[0] = self.widened(self.saturated(op.source))
            op.attributes[FITS_I32] = UnitAttr()

    def bit_field(self, op: vec.MapOp) -> SSAValue | None:
        """Rewrites `(x >> n) & 15` as `(x << (28 - n)) >> 28`, whose left shift is one multiply."""
        if op.function != "vand" or op.element.bits not in (16, 32):
            return None
        shifted, mask = sorted(op.ins, key=lambda value: constant_of(value) is not None)
        shift, ones = shifted.owner, constant_of(mask)
        if ones is None or not isinstance(shift, vec.MapOp) or shift.function[:3] != "shr":
            return None
        (x, count), above = shift.ins, op.element.bits - int(ones).bit_length()
        has_call = self.target.call("shli", op.element.name, Form.TENSORS) is not None
        is_field = ones > 0 and int(ones) & int(ones) + 1 == 0
        is_inside = self.ranges.of(count).within(Range(0, above))
        if has_call or tile_of(count).shape is Shape.SCALAR or not (is_field and is_inside):
            return None
        builder, rest = self.builder, self.builder.constant(above, op.element)
        top = builder.apply("shli", x, builder.apply("sub", rest, count))
        return builder.apply("shrui", top, rest)


def _number(constant: SSAValue) -> float:
    array = constant_of(constant)
    assert array is not None
    number: float = array.item()
    return number


def _clamps(value: SSAValue) -> Iterator[tuple[str, SSAValue, SSAValue]]:
    """Yields each nested clamp, outermost first, as (function, constant bound, operand)."""
    while isinstance(op := value.owner, vec.MapOp) and op.function in (*_AT_LEAST, *_AT_MOST):
        value, bound = sorted(op.ins, key=lambda x: constant_of(x) is not None)
        if constant_of(bound) is None or isnan(_number(bound)):
            return
        yield op.function, bound, value


def _rounding(value: SSAValue) -> tuple[SSAValue, RoundMode] | None:
    op = value.owner
    if isinstance(op, vec.MapOp) and op.function in ROUNDING:
        return op.ins[0], ROUNDING[op.function]
    if isinstance(op, vec.CastOp) and op.source.type == op.tile and op.tile.element.is_float:
        return None if op.rule.mode is RoundMode.ODD else (op.source, op.rule.mode)
    return None
