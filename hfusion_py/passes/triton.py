"""`hfusion-import-triton`: rewrites triton-ascend's private conventions as ordinary ops.

Those are its external calls, atomics and arg-reductions. The reference also needs this pass.
Where the IR shows that it is not the kernel, the pass restores Triton's meaning, and warns.

    %r = call @triton_cumsum(%x, %c0, %false)         ==>  %r = hfusion.cumsum %x cum_dims = [0]
    linalg.generic {GenericAtomicRMW} ins(%m, %v) ... ==>  tile.atomic "add" %v into %m
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from math import inf

from xdsl.dialects.builtin import IntegerAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue

from hfusion_py.analysis.control import blocks_under, is_imperative, is_kernel
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.analysis.producers import allocates
from hfusion_py.dialect import hfusion, tile
from hfusion_py.dialect.base.elementwise import ElementwiseOp, convert, function_of
from hfusion_py.dialect.effects import callee_name, erase, functions_beside
from hfusion_py.dialect.interfaces import destinations
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.ops_by_function import scan_op
from hfusion_py.dialect.types import element_of, is_shaped, scalar_type, shape_of, tensor_type
from hfusion_py.dialect.upstream import arith, linalg, memref, tensor
from hfusion_py.dialect.upstream.bufferization import ToTensorOp
from hfusion_py.dialect.upstream.func import CallOp
from hfusion_py.errors import Location, warn_at
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.numerics.reductions import REDUCERS
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.modules import functions_of
from hfusion_py.passes.rewrite import Rewriter, constant_index, rewrite
from hfusion_py.passes.tensorize.emitter import TensorEmitter

_ATOMIC = "GenericAtomicRMW"
TOWARD_ZERO = CastRule(RoundMode.TRUNC)


class Trap(Enum):
    """What triton-ascend 3.2.0 lowers wrongly, and how to write the kernel so that it does not."""

    SWAP = (
        "makes tl.atomic_cas give the new value, and not the old one",
        "a lock that spins on it may never be taken: use tl.atomic_xchg",
    )
    UMULHI = (
        "makes tl.umulhi signed, which also changes tl.rand and tl.randint",
        "multiply as uint64, and shift right by 32",
    )
    ROUNDING = "ignores fp_downcast_rounding='rtz'", "clear the low bits before the cast"
    COMBINER = (
        "starts a tl.reduce with a combiner of several operations from an undefined value",
        "use tl.sum, tl.max or tl.min, or a combiner of one operation",
    )
    ARGMIN = "starts an argmin of integers from 127", "take the argmax of the negated values"
    ONE_LANE = (
        "may lose the mask, or part of the offset, of an indirect load of one lane",
        "use a block of two lanes or more, or a scalar load",
    )
    RANGE_START = (
        "loses the start of a tl.arange in an indirect access",
        "write start + tl.arange(0, count)",
    )
    BLOCK_ORDER = (
        "checks the bounds of this block pointer on the wrong axes",
        "list every axis in boundary_check, or give the order (1, 0)",
    )


def warn_of(trap: Trap, place: Location | None) -> None:
    fault, hint = trap.value
    warn_at(place, f"a chip will not give Triton's value here: triton-ascend 3.2.0 {fault}", hint)


@dataclass(frozen=True)
class ImportTritonPass(Pass):
    """Rewrite triton-ascend's external calls, atomics and arg-reductions."""

    name = "hfusion-import-triton"
    LEVEL = Level.TENSOR

    def run(self, module: ModuleOp) -> None:
        if any(map(is_imperative, functions_of(module))):
            import_triton(module)


def import_triton(module: ModuleOp) -> None:
    for function in functions_of(module):
        for block in blocks_under(function.body.block):
            if any(isinstance(op, _IMPORTED) for op in block.ops):
                rewrite(block, _import)


_MISREAD = (arith.MulSIExtendedOp, hfusion.CastOp)
_IMPORTED = (CallOp, linalg.MapOp, linalg.GenericOp, linalg.ReduceOp, *_MISREAD)


def _import(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    match op:
        case CallOp() if name := _external_name(op):
            if name in _ON_TILES:
                return _ON_TILES[name](op, builder)
            return _elementwise(name, op, op, builder)
        case linalg.MapOp() if op.results and len(op.body.ops) == 2:
            call, block = op.body.block.first_op, op.body.block
            if isinstance(call, CallOp) and tuple(call.operands) == block.args[: len(op.ins)]:
                return _elementwise(_external_name(call), call, op, builder)
        case linalg.GenericOp() if _ATOMIC in op.attributes and not op.results:
            return _atomic(op, builder)
        case linalg.ReduceOp() if "reduce_mode" in op.attributes and is_kernel(op):
            return _arg_reduce(op, builder)
        case linalg.ReduceOp() if is_kernel(op) and not op.combiner:
            return _start_from_first(op, builder)
        case _ if isinstance(op, arith.MulSIExtendedOp) and is_kernel(op):
            warn_of(Trap.UMULHI, location_of(op))
            unsigned = arith.MulUIExtendedOp.create(
                operands=op.operands, result_types=op.result_types
            )
            return builder.insert(unsigned).results
        case hfusion.CastOp() if is_kernel(op) and "trunc" in str(op.attributes.get("mode")):
            warn_of(Trap.ROUNDING, location_of(op))
            return builder.insert(hfusion.CastOp(op.ins[0], op.init, TOWARD_ZERO)).results
    return None


# External calls


def _external_name(call: CallOp) -> str:
    """The callee's name without its overload suffix, or "" if the callee has a body."""
    name = callee_name(call)
    return re.sub(r"_\d+$", "", name) if functions_beside(call)[name].is_declaration else ""


_Formula = Callable[..., SSAValue]
_RENAMED = {"pow": "powf", "recip": "rec", "rint": "nearbyint", "fmod": "mod", "fabs": "abs"}
_TESTS: dict[str, _Formula] = {
    "isnan": lambda emit, x: emit.apply("vne", x, x),
    "isinf": lambda emit, x: emit.apply(
        "veq", emit.apply("abs", x), emit.constant(inf, emit.element(x))
    ),
}


def _formula(callee: str, call: CallOp) -> _Formula | None:
    if not callee.startswith("__hmf_") or len(call.results) != 1 or not call.operands:
        return None
    stem, element = callee.removeprefix("__hmf_"), element_of(call.operands[0].type)
    for name in (re.sub("(f|Dh|Db)$", "", stem), stem):
        if name in _TESTS and element.is_float and len(call.operands) == 1:
            return _TESTS[name]
        row = FUNCTIONS.get(
            "powf" if name == "powi" and element.is_float else _RENAMED.get(name, name)
        )
        if row and row.accepts(element) and row.arity == len(call.operands):
            return partial(_applied, row.name)
    return None


def _applied(function: str, emit: TensorEmitter, *operands: SSAValue) -> SSAValue:
    element = emit.element(operands[0])
    return emit.apply(function, *(convert(emit, value, element) for value in operands))


def _elementwise(
    callee: str, call: CallOp, op: Operation, builder: Rewriter
) -> list[SSAValue] | None:
    if (formula := _formula(callee, call)) is None:
        return None
    (result,), ins = op.results, op.operands[: len(call.operands)]
    emit = TensorEmitter(builder, builder.sizes(ins[0]))
    value = convert(emit, formula(emit, *map(emit.whole, ins)), element_of(result.type))
    return [value if is_shaped(result.type) else builder.add(tensor.ExtractOp(value, []))]


def _settings(call: CallOp, tiles: int, count: int) -> list[int]:
    """The constants that follow the tiles. The first is an axis, which may count from the end."""
    found = [n for value in call.operands[tiles:] if (n := constant_index(value)) is not None]
    rank = len(shape_of(call.operands[0].type)) if call.operands else 0
    is_right = len(found) == count == len(call.operands) - tiles and -rank <= found[0] < rank
    if not is_right or call.result_types != (_result_type(call, tiles),):
        raise error_at(call, f"these are not the arguments of @{callee_name(call)}")
    return [found[0] % rank, *found[1:]]


def _result_type(call: CallOp, tiles: int) -> object:
    return tensor_type(shape_of(call.operands[tiles - 1].type), scalar_type(call.operands[0].type))


def _scan(function: str, call: CallOp, builder: Rewriter) -> list[SSAValue]:
    axis, reverse = _settings(call, 1, 2)
    return [builder.add(scan_op(function, call.operands[0], axis, bool(reverse)))]


def _sort(call: CallOp, builder: Rewriter) -> list[SSAValue]:
    axis, descending = _settings(call, 1, 2)
    order = list(range(len(shape_of(call.operands[0].type))))
    order[axis], order[-1] = order[-1], order[axis]
    rows = builder.transposed(call.operands[0], order)
    return [builder.transposed(builder.add(hfusion.SortOp(rows, bool(descending))), order)]


def _gather(call: CallOp, builder: Rewriter) -> list[SSAValue]:
    (axis,), (source, indices, _) = _settings(call, 2, 1), call.operands
    init = builder.empty(builder.sizes(indices), scalar_type(source.type))
    return [builder.add(hfusion.GatherOp(source, indices, init, axis))]


def _flip(call: CallOp, builder: Rewriter) -> list[SSAValue]:
    (axis,), source = _settings(call, 1, 1), call.operands[0]
    sizes = builder.sizes(source)
    starts = [builder.compute("sub", n, 1) if dim == axis else 0 for dim, n in enumerate(sizes)]
    steps = [-1 if dim == axis else 1 for dim in range(len(sizes))]
    return [builder.add(tensor.ExtractSliceOp(source, starts, sizes, steps))]


def _debugging(kind: type[Operation], call: CallOp, builder: Rewriter) -> list[SSAValue] | None:
    """Converts a print or an assert, whose properties are attributes of the callee."""
    given, types = functions_beside(call)[callee_name(call)].attributes, _PROPERTIES[kind]
    if call.results or not all(isinstance(given.get(key), types[key]) for key in types):
        return None
    for value in call.operands:
        builder.insert(kind.create(operands=[value], properties={key: given[key] for key in types}))
    return []


_PROPERTIES: dict[type[Operation], dict[str, type[Attribute]]] = {
    hfusion.AssertOp: {"msg": StringAttr},
    hfusion.PrintOp: {"prefix": StringAttr, "hex": IntegerAttr},
}
_ON_TILES: dict[str, Callable[[CallOp, Rewriter], list[SSAValue] | None]] = {
    "triton_assert": partial(_debugging, hfusion.AssertOp),
    "triton_print": partial(_debugging, hfusion.PrintOp),
    "triton_cumprod": partial(_scan, "mul"),
    "triton_cumsum": partial(_scan, "add"),
    "triton_flip": _flip,
    "triton_gather": _gather,
    "triton_sort": _sort,
}


# Atomics and arg-reductions


def _atomic(op: linalg.GenericOp, builder: Rewriter) -> Sequence[SSAValue]:
    """Converts a `GenericAtomicRMW` to `tile.atomic`, with the function that its body computes."""
    block, (memory, *_), ins = op.body.block, destinations(op), list(op.ins)
    (new,), steps = yielded_by(block), list(block.ops)[:-1]
    function, last = None, new.owner
    is_plain = all(map == map.identity(map.num_dims) for map in op.maps)
    if not is_plain or ins[:1] != [memory] or len(ins) not in (2, 3):
        pass
    elif len(ins) == 3 and len(steps) == 2 and isinstance(last, arith.SelectOp):
        test = steps[0]
        is_equal = getattr(test, "predicate", None) in ("eq", "oeq", "ueq")
        if is_equal and {*test.operands} == {*block.args[:2]}:
            swaps = tuple(last.operands) == (*test.results, block.args[2], block.args[0])
            function = tile.EXCHANGE if swaps else None
    elif len(ins) == 2 and new is block.args[1]:
        function = tile.EXCHANGE
    elif isinstance(last, ElementwiseOp) and {*last.operands} == {*block.args[:2]}:
        function = name if (name := function_of(last)) in REDUCERS else None
    if function is None:
        raise error_at(op, "this is not an atomic in the form that triton-ascend gives it")
    *expected, value = (builder.add(ToTensorOp(operand)) for operand in ins[1:])
    if expected and is_kernel(op):
        _read_before(op, memory, builder)
    atomic = builder.insert(tile.AtomicOp(function, value, memory, None, None, *expected))
    tile.set_speculative(atomic, is_kernel(op))
    return ()


def _read_before(swap: Operation, memory: SSAValue, builder: Rewriter) -> None:
    """Moves the copy that gives a compare-and-swap its result ahead of the swap."""
    alloc = swap.next_op
    copy = alloc and alloc.next_op
    if (
        alloc
        and isinstance(copy, memref.CopyOp)
        and tuple(copy.operands) == (memory, *alloc.results)
    ):
        warn_of(Trap.SWAP, location_of(swap))
        early = builder.insert(alloc.clone())
        builder.insert(memref.CopyOp(memory, early.results[0]))
        erase(copy)
        alloc.results[0].replace_all_uses_with(early.results[0])


def _start_from_first(op: linalg.ReduceOp, builder: Rewriter) -> Sequence[SSAValue] | None:
    """A reduction with the user's own combiner has an undefined init, so it needs a real one."""
    makers = [init.owner for init in op.inits]
    if len(op.dimensions) != 1 or not all(
        isinstance(m, Operation) and allocates(m) for m in makers
    ):
        return None
    warn_of(Trap.COMBINER, location_of(op))
    (dim,), sizes = op.dimensions, builder.sizes(op.ins[0])
    starts, steps, firsts = [0] * len(sizes), [1] * len(sizes), _firsts(op, builder)
    starts[dim], sizes[dim] = 1, builder.compute("sub", sizes[dim], 1)
    rests = [builder.add(tensor.ExtractSliceOp(value, starts, sizes, steps)) for value in op.ins]
    op.operands = [*rests, *firsts]
    return None


def _firsts(op: linalg.ReduceOp, builder: Rewriter) -> list[SSAValue]:
    sizes = builder.sizes(op.ins[0])
    sizes[op.dimensions[0]] = 1
    window = [0] * len(sizes), sizes, [1] * len(sizes)
    pairs = zip(op.ins, op.inits, strict=True)
    return [builder.add(tensor.ExtractSliceOp(value, *window, init.type)) for value, init in pairs]


def _arg_reduce(op: linalg.ReduceOp, builder: Rewriter) -> Sequence[SSAValue] | None:
    """Makes an arg-reduction start from its first element: Triton's init is undefined or wrong."""
    mode = op.attributes["reduce_mode"]
    if len(op.results) != 2 or len(op.dimensions) != 1 or not isinstance(mode, StringAttr):
        return None
    (values, indices), (dim,) = op.ins, op.dimensions
    if _counts_along(indices) == dim and mode.data in ("max_with_index", "min_with_index"):
        tests = {function_of(step) for step in op.body.ops if isinstance(step, ElementwiseOp)}
        kind = "_unsigned" if tests & {"vugt", "vult"} else "_signed"
        function = mode.data[:3] + ("f" if element_of(values.type).is_float else kind)
        return builder.insert(hfusion.ArgReduceOp(function, values, op.inits, dim)).results
    op.operands = [*op.ins, *_firsts(op, builder)]
    return None


def _counts_along(value: SSAValue) -> int | None:
    """If `value` is an iota, the axis along which it counts."""
    op = value.owner
    if isinstance(op, linalg.BroadcastOp) and (axis := _counts_along(op.source)) is not None:
        return [dim for dim in range(len(shape_of(value.type))) if dim not in op.dimensions][axis]
    if isinstance(op, linalg.GenericOp) and len(shape_of(value.type)) == len(op.iterators) == 1:
        cast = yielded_by(op.body.block)[0].owner
        if isinstance(cast, arith.IndexCastOp) and isinstance(cast.ins[0].owner, linalg.IndexOp):
            return 0 if len(op.results) == 1 else None
    return None
