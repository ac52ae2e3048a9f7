"""Translates a kernel op by op. Those of `arith`, `math` and `tensor` are kept as they are."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xdsl.dialects.builtin import FunctionType, IntegerAttr, ModuleOp, StringAttr, i1, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from hfusion_py.analysis.control import GRID_ARGUMENTS
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import element_of, is_shaped, scalar_type
from hfusion_py.dialect.upstream import arith, linalg, math, memref, tensor
from hfusion_py.dialect.upstream.annotation import MarkOp
from hfusion_py.dialect.upstream.func import CallOp, FuncOp, ReturnOp
from hfusion_py.numerics.elements import Element
from hfusion_py.passes.triton import TOWARD_ZERO
from hfusion_py.triton.ttir import accesses, control, reductions
from hfusion_py.triton.ttir.offsets import Offsets, sizes_of
from hfusion_py.triton.ttir.source import is_pointer, name_of, pointee, setting
from hfusion_py.triton.ttir.tiles import BlockPointer, Held, Pointer, TileBuilder, memory_type

_KEPT_DIALECTS = ("arith", "math", "tensor")
_WITHOUT_EFFECT = ("gpu.barrier", "llvm.intr.assume")
_RENAMED: dict[str, Callable[..., Operation]] = {
    "tt.mod": arith.RemfOp,
    "tt.precise_divf": arith.DivfOp,
    "tt.precise_sqrt": math.SqrtOp,
}
_REFUSED = {
    "tt.int_to_ptr": "an integer used as a pointer",
    "tt.elementwise_inline_asm": "inline assembly",
    "tt.custom": "tl.sync_block_*",
    "tt.embedding_gather": "tl.index_select",
}


class Kernel:
    """Each op `tt.x` is translated by the method `_x`, which takes the op's translated operands."""

    def __init__(self, functions: dict[str, Operation], source: Operation) -> None:
        self._functions, self._values = functions, dict[SSAValue, Any]()
        self._externals: dict[tuple[str, FunctionType], FuncOp] = {}
        given = source.regions[0].blocks[0].args
        types = [
            memory_type(pointee(v.type, source)) if is_pointer(v.type) else v.type for v in given
        ]
        self._entry = Block(arg_types=[*types, *[i32] * GRID_ARGUMENTS])
        self.sources = list(range(len(given)))
        """For each of our own arguments, the number of Triton's. A cast pointer is passed again."""
        builder = TileBuilder(self._entry, Offsets())
        builder.location = source.location
        arguments = [
            Pointer(ours, builder.constant(0, i64)) if is_pointer(theirs.type) else ours
            for ours, theirs in zip(self._entry.args, given, strict=False)
        ]
        control.call(source.regions[0], builder, arguments, self._block)
        builder.insert(ReturnOp())
        erase_dead(self._entry)
        type = FunctionType.from_lists(self._entry.arg_types, [])
        self.function = FuncOp(setting(source, "sym_name"), type, Region(self._entry))
        self.function.attributes["global_kernel"] = StringAttr("local")
        self.function.location = source.location
        self.module = ModuleOp([*self._externals.values(), self.function])

    def _block(self, block: Block, builder: TileBuilder, arguments: Sequence[Any]) -> list[Any]:
        self._values.update(zip(block.args, arguments, strict=True))
        *ops, end = block.ops
        outer = builder.location
        for op in ops:
            builder.location = op.location
            results = self._translate(op, builder, [self._values[value] for value in op.operands])
            results = results if isinstance(results, list) else [results]
            self._values.update(zip(op.results, results, strict=False))
        builder.location = outer
        return [self._values[value] for value in end.operands]

    def _translate(self, op: Operation, builder: TileBuilder, operands: list[Any]) -> Any:
        name = name_of(op)
        dialect, _, short = name.partition(".")
        if name in _WITHOUT_EFFECT:
            return None
        if name in _RENAMED:
            return builder.add(_RENAMED[name](*operands))
        if dialect in ("tt", "scf", "ub") and (rule := getattr(self, f"_{short}", None)):
            return rule(op, builder, *operands)
        if isinstance(op, arith.ConstantOp) and is_shaped(type := op.results[0].type):
            if (values := op.array).tobytes() == values.flat[0].tobytes() * values.size:
                return builder.full(values.flat[0], type)
        elif isinstance(op, arith.SelectOp) and is_pointer(op.results[0].type):
            return self._select_pointer(op, builder, *operands)
        if dialect not in _KEPT_DIALECTS or any(is_pointer(type) for type in op.operand_types):
            raise error_at(op, f"{_REFUSED.get(name, name)} is not supported")
        own = op.create(operands=operands, result_types=op.result_types, properties=op.properties)
        if len(op.results) != 1 or any(
            name_of(u.operation) == "tt.annotation" for u in op.results[0].uses
        ):
            return list(builder.insert(own).results)  # A mark must not reach an equal op.
        return builder.elementwise(own)

    # Control flow

    def _for(self, op: Operation, builder: TileBuilder, *operands: Held) -> list[Held]:
        return control.for_loop(op, builder, operands, self._block)

    def _while(self, op: Operation, builder: TileBuilder, *inits: Held) -> list[Held]:
        return control.while_loop(op, builder, inits, self._block)

    def _if(self, op: Operation, builder: TileBuilder, condition: SSAValue) -> list[Held]:
        arms = [partial(self._block, r.block, arguments=()) for r in op.regions if r.blocks]
        return control.choose(builder, condition, arms)

    def _call(self, op: Operation, builder: TileBuilder, *arguments: Held) -> list[Held]:
        callee = self._functions[setting(op, "callee").string_value()]
        return control.call(callee.regions[0], builder, arguments, self._block)

    def _get_num_programs(self, op: Operation, builder: TileBuilder) -> SSAValue:
        return self._entry.args[int(setting(op, "axis")) - GRID_ARGUMENTS]

    def _get_program_id(self, op: Operation, builder: TileBuilder) -> SSAValue:
        return self._entry.args[int(setting(op, "axis")) - GRID_ARGUMENTS // 2]

    # Shapes. Each works on a tile of pointers as on its offsets.

    def _make_range(self, op: Operation, builder: TileBuilder) -> SSAValue:
        return builder.arange(setting(op, "start"), sizes_of(op.results[0])[0], i32)

    def _splat(self, op: Operation, builder: TileBuilder, value: Held) -> Held:
        return _on_lanes(value, lambda scalar: builder.splat(scalar, sizes_of(op.results[0])))

    def _view(self, op: Operation, builder: TileBuilder, value: Held, axes: Sequence[Any]) -> Held:
        return _on_lanes(value, lambda tile: builder.viewed(tile, axes, sizes_of(op.results[0])))

    def _broadcast(self, op: Operation, builder: TileBuilder, value: Held) -> Held:
        return self._view(op, builder, value, range(len(sizes_of(op.results[0]))))

    def _trans(self, op: Operation, builder: TileBuilder, value: Held) -> Held:
        return self._view(op, builder, value, setting(op, "order"))

    def _expand_dims(self, op: Operation, builder: TileBuilder, value: Held) -> Held:
        axes: list[int | None] = list(range(len(sizes_of(op.operands[0]))))
        axes.insert(setting(op, "axis"), None)
        return self._view(op, builder, value, axes)

    def _reshape(self, op: Operation, builder: TileBuilder, value: Held) -> Held:
        return _on_lanes(value, lambda tile: builder.reshaped(tile, sizes_of(op.results[0])))

    def _cat(self, op: Operation, builder: TileBuilder, *tiles: SSAValue) -> SSAValue:
        return builder.add(tensor.ConcatOp(_numbers(op, tiles), 0))

    def _join(self, op: Operation, builder: TileBuilder, *tiles: SSAValue) -> SSAValue:
        sizes = sizes_of(op.operands[0])
        axes = [*range(len(sizes)), None]
        halves = [builder.viewed(tile, axes, [*sizes, 1]) for tile in _numbers(op, tiles)]
        return builder.add(tensor.ConcatOp(halves, len(sizes)))

    def _split(self, op: Operation, builder: TileBuilder, tile: SSAValue) -> list[SSAValue]:
        (tile,), sizes = _numbers(op, [tile]), sizes_of(op.results[0])
        if not sizes:
            return [builder.add(tensor.ExtractOp(tile, [builder.index(n)])) for n in (0, 1)]
        zeros, ones, type = [0] * len(sizes), [1] * (len(sizes) + 1), op.results[0].type
        halves = (tensor.ExtractSliceOp(tile, [*zeros, n], [*sizes, 1], ones, type) for n in (0, 1))
        return list(map(builder.add, halves))

    # Pointers

    def _addptr(
        self, op: Operation, builder: TileBuilder, pointer: Pointer, step: SSAValue
    ) -> Held:
        return builder.advanced(pointer, step)

    def _select_pointer(
        self, op: Operation, builder: TileBuilder, condition: SSAValue, first: Held, second: Held
    ) -> Held:
        if isinstance(first, Pointer) and isinstance(second, Pointer) and first.base is second.base:
            offset = builder.add(arith.SelectOp(condition, first.offset, second.offset))
            return Pointer(first.base, offset)
        if (scalar := builder.scalar_of(condition)) is None:
            hint = "load through each pointer under a mask, and choose between the values"
            raise error_at(op, "a tile of pointers into two tensors is not supported", hint)
        return control.choose(builder, scalar, [lambda _: [first], lambda _: [second]])[0]

    def _bitcast(self, op: Operation, builder: TileBuilder, value: SSAValue | Pointer) -> Held:
        type = op.results[0].type
        if isinstance(value, SSAValue):
            return value if value.type == type else builder.add(arith.BitcastOp(value, type))
        old, new, offset = element_of(value.base.type), pointee(type, op), value.offset
        if old == new:
            return value
        ratio = builder.full(max(old.bytes // new.bytes, new.bytes // old.bytes), offset.type)
        if new.bytes > old.bytes:
            rest, zero = builder.add(arith.RemSIOp(offset, ratio)), builder.full(0, offset.type)
            self._require(
                builder, builder.add(arith.CmpiOp(rest, zero, "eq")), "misaligned pointer"
            )
        scale = arith.DivSIOp if new.bytes > old.bytes else arith.MuliOp
        return Pointer(self._alias(op, value.base, new), builder.elementwise(scale(offset, ratio)))

    def _alias(self, op: Operation, base: SSAValue, element: Element) -> SSAValue:
        """The argument that is `base` with another element type."""
        if base not in self._entry.args:
            hint = "cast it before the loop or the branch"
            raise error_at(
                op, "the cast of a pointer that control flow carries is not supported", hint
            )
        source, type = self.sources[self._entry.args.index(base)], memory_type(element)
        for number, argument in zip(self.sources, self._entry.args, strict=False):
            if (number, argument.type) == (source, type):
                return argument
        self.sources.append(source)
        return self._entry.insert_arg(type, len(self.sources) - 1)

    def _ptr_to_int(self, op: Operation, builder: TileBuilder, pointer: Pointer) -> SSAValue:
        offset, index = pointer.offset, builder.index(0).type
        address = builder.add(
            memref.AddressOp.create(operands=[pointer.base], result_types=[index])
        )
        width = builder.full(element_of(pointer.base.type).bytes, offset.type)
        start = builder.splat(builder.wide(address), sizes_of(offset))
        return builder.add(arith.AddiOp(start, builder.add(arith.MuliOp(offset, width))))

    def _make_tensor_ptr(
        self, op: Operation, builder: TileBuilder, array: Pointer, *rest: SSAValue
    ) -> Held:
        rank = len(rest) // 3
        return BlockPointer(array, rest[:rank], rest[rank:-rank], rest[-rank:])

    def _make_tensor_descriptor(
        self, op: Operation, builder: TileBuilder, array: Pointer, *rest: SSAValue
    ) -> Held:
        return BlockPointer(array, rest[: len(rest) // 2], rest[len(rest) // 2 :])

    def _advance(
        self, op: Operation, builder: TileBuilder, block: BlockPointer, *steps: SSAValue
    ) -> Held:
        starts = map(arith.AddiOp, block.starts, steps)
        return block._replace(starts=tuple(map(builder.add, starts)))

    # Memory

    def _load(self, op: Operation, builder: TileBuilder, pointer: Any, *rest: SSAValue) -> SSAValue:
        if isinstance(pointer, BlockPointer):
            return accesses.load_block(op, builder, pointer)
        return accesses.load(builder, pointer, *rest)

    def _store(self, op: Operation, builder: TileBuilder, pointer: Any, *rest: SSAValue) -> None:
        if isinstance(pointer, BlockPointer):
            accesses.store_block(op, builder, pointer, *rest)
        else:
            accesses.store(builder, pointer, *rest)

    def _descriptor_load(
        self, op: Operation, builder: TileBuilder, array: BlockPointer, *starts: SSAValue
    ) -> SSAValue:
        return accesses.load_block(op, builder, array._replace(starts=starts))

    def _descriptor_store(
        self, op: Operation, builder: TileBuilder, array: BlockPointer, *rest: SSAValue
    ) -> None:
        accesses.store_block(op, builder, array._replace(starts=rest[1:]), rest[0])

    _atomic_rmw = staticmethod(accesses.atomic)
    _index_select_simd = staticmethod(accesses.index_select)

    def _atomic_cas(
        self, op: Operation, builder: TileBuilder, pointer: Pointer, old: SSAValue, new: SSAValue
    ) -> SSAValue:
        return accesses.atomic(op, builder, pointer, new, expected=old)

    # Arithmetic

    def _reduce(self, op: Operation, builder: TileBuilder, *tiles: SSAValue) -> list[SSAValue]:
        return reductions.reduce(op, builder, tiles, partial(self._block, op.regions[0].block))

    def _scan(self, op: Operation, builder: TileBuilder, *tiles: SSAValue) -> list[SSAValue]:
        return reductions.scan(op, builder, tiles, partial(self._block, op.regions[0].block))

    def _dot(self, op: Operation, builder: TileBuilder, *operands: SSAValue) -> SSAValue:
        product: Any = linalg.MatmulOp if len(sizes_of(operands[0])) == 2 else linalg.BatchMatmulOp
        return builder.add(product(*operands))

    def _clampf(
        self, op: Operation, builder: TileBuilder, value: SSAValue, low: SSAValue, high: SSAValue
    ) -> SSAValue:
        if setting(op, "propagateNan"):
            return builder.add(arith.MinimumfOp(builder.add(arith.MaximumfOp(value, low)), high))
        return builder.add(arith.MinnumfOp(builder.add(arith.MaxnumfOp(value, low)), high))

    def _mulhiui(self, op: Operation, builder: TileBuilder, *operands: SSAValue) -> SSAValue:
        product = arith.MulUIExtendedOp.create(
            operands=operands, result_types=[*op.result_types] * 2
        )
        return builder.insert(product).results[1]

    def _fp_to_fp(self, op: Operation, builder: TileBuilder, value: SSAValue) -> SSAValue:
        """Since triton-ascend has no fp8, this is the cast that rounds toward zero."""
        init = builder.empty(sizes_of(value), scalar_type(op.results[0].type))
        tile = builder.add(hfusion.CastOp(value, init, TOWARD_ZERO))
        return tile if is_shaped(value.type) else builder.add(tensor.ExtractOp(tile, []))

    def _poison(self, op: Operation, builder: TileBuilder) -> Held:
        type = op.results[0].type
        if is_pointer(type):
            raise error_at(op, "a pointer that may be unset is not supported")
        return builder.full(0, type)

    def _histogram(self, op: Operation, builder: TileBuilder, values: SSAValue) -> SSAValue:
        (bins,), types = sizes_of(op.results[0]), op.result_types
        properties = {"num_bins": IntegerAttr(bins, i64)}
        return builder.add(
            hfusion.HistogramOp.build(
                operands=[values, None], result_types=types, properties=properties
            )
        )

    # `hfusion-import-triton` gives these calls their meaning.

    def _external(
        self, name: str, op: Operation, builder: TileBuilder, *operands: SSAValue
    ) -> SSAValue:
        type = FunctionType.from_lists([value.type for value in operands], op.result_types)
        if (name, type) not in self._externals:
            symbol = f"{name}_{len(self._externals)}"
            self._externals[name, type] = FuncOp(symbol, type, Region(), "private")
        callee = self._externals[name, type].sym_name.data
        return builder.insert(CallOp(callee, operands, op.result_types)).results[0]

    def _extern_elementwise(self, op: Operation, builder: TileBuilder, *ins: SSAValue) -> SSAValue:
        return self._external(setting(op, "symbol"), op, builder, *ins)

    def _sort(self, op: Operation, builder: TileBuilder, tile: SSAValue) -> SSAValue:
        axis, down = setting(op, "dim"), bool(setting(op, "descending"))
        settings = builder.constant(axis, i64), builder.constant(down, i1)
        return self._external("triton_sort", op, builder, tile, *settings)

    def _flip(self, op: Operation, builder: TileBuilder, tile: SSAValue) -> SSAValue:
        axis = builder.constant(setting(op, "dim"), i64)
        return self._external("triton_flip", op, builder, tile, axis)

    def _gather(self, op: Operation, builder: TileBuilder, *tiles: SSAValue) -> SSAValue:
        axis = builder.constant(setting(op, "axis"), i64)
        return self._external("triton_gather", op, builder, *tiles, axis)

    # Debugging

    def _annotation(self, op: Operation, builder: TileBuilder, value: Held) -> None:
        if (mode := op.attributes.get("overflow_mode")) and isinstance(value, SSAValue):
            builder.insert(MarkOp.build(operands=[value, []], attributes={"overflow_mode": mode}))

    def _print(self, op: Operation, builder: TileBuilder, *values: Held) -> None:
        properties = {key: op.properties[key] for key in ("prefix", "hex")}
        for value in values or [builder.constant(0, i32)]:
            shown = self._ptr_to_int(op, builder, value) if isinstance(value, Pointer) else value
            builder.insert(
                hfusion.PrintOp.create(operands=control.flattened([shown]), properties=properties)
            )

    def _assert(self, op: Operation, builder: TileBuilder, condition: SSAValue) -> None:
        self._require(builder, condition, setting(op, "message"))

    def _require(self, builder: TileBuilder, condition: SSAValue, message: str) -> None:
        properties: dict[str, Attribute] = {"msg": StringAttr(message)}
        builder.insert(hfusion.AssertOp.create(operands=[condition], properties=properties))


def _on_lanes(value: Held, function: Callable[[SSAValue], SSAValue]) -> Held:
    if isinstance(value, Pointer):
        return value._replace(offset=function(value.offset))
    assert isinstance(value, SSAValue)
    return function(value)


def _numbers(op: Operation, tiles: Sequence[SSAValue]) -> Sequence[SSAValue]:
    if is_pointer(op.operands[0].type):
        raise error_at(op, f"{name_of(op)} is not supported on pointers", "apply it to the offsets")
    return tiles
