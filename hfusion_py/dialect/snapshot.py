"""A module as bytes, for the disk cache. They are much quicker to write and read than text.

Only the code that wrote a snapshot can read it, so it is no format to keep.
"""

import io
import pickle
from collections.abc import Iterable
from typing import Any, cast
from weakref import WeakKeyDictionary

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from hfusion_py.cache import digest, key_of
from hfusion_py.dialect.walk import ops_of, walk

MOST_BYTES = 4 << 20
"""A larger module is mostly constants, which are cheaper to lower again than to store."""

_names: WeakKeyDictionary[Operation, bytes] = WeakKeyDictionary()


class _Capped(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MOST_BYTES:
            raise pickle.PicklingError
        return super().write(data)


def cache_key(ops: Iterable[Operation], facts: object) -> str | None:
    """Names what is made of these modules or kernels. None if one of them has no snapshot."""
    data = [_names.get(op) or snapshot(op) or b"" for op in ops]
    return key_of(facts, *data) if all(data) else None


def name_parts(module: ModuleOp, data: bytes) -> ModuleOp:
    """Spares `cache_key` a snapshot of each kernel, given that of a module that is now final."""
    whole = digest(data)
    _names.update({op: f"{whole} {number}".encode() for number, op in enumerate(module.ops)})
    return module


def snapshot(top: Operation) -> bytes | None:
    """None if the op is too large, or holds an attribute of an unknown dialect."""
    # pickle would recurse along the lists of ops and uses, so they are flattened to numbers.
    ops = [top, *(op for region in top.regions for block in region.blocks for op in walk(block))]
    blocks = [block for op in ops for region in op.regions for block in region.blocks]
    values: list[SSAValue] = [argument for block in blocks for argument in block.args]
    values += [result for op in ops for result in op.results]
    number = {id(one): n for group in (ops, blocks, values) for n, one in enumerate(group)}

    def numbers(parts: Iterable[object]) -> list[int]:
        return list(map(number.__getitem__, map(id, parts)))

    flat = (
        [(block.arg_types, numbers(ops_of(block))) for block in blocks],
        [
            (
                *(type(op), [value.type for value in op.results], op.properties, op.attributes),
                *(op.location, numbers(op._operands), numbers(op._successors)),
                [numbers(region.blocks) for region in op.regions],
            )
            for op in ops
        ],
        [value._name for value in values],
    )
    try:
        pickle.dump(flat, file := _Capped())
    except (pickle.PicklingError, AttributeError):
        return None
    return file.getvalue()


def restored(data: bytes) -> ModuleOp:
    flat_blocks, flat_ops, names = pickle.loads(data)
    blocks = [Block(arg_types=types) for types, _ in flat_blocks]
    ops: list[Operation] = [
        kind.create(
            result_types=types,
            properties=properties,
            attributes=attributes,
            location=location,
            successors=[blocks[n] for n in successors],
            regions=[Region([blocks[n] for n in region]) for region in regions],
        )
        for kind, types, properties, attributes, location, _, successors, regions in flat_ops
    ]
    values: list[SSAValue] = [argument for block in blocks for argument in block.args]
    values += [result for op in ops for result in op.results]
    for value, name in zip(values, names, strict=True):
        value._name = name
    for op, (*_, operands, _, _) in zip(ops, flat_ops, strict=True):
        op.operands = [values[n] for n in operands]
    for block, (_, members) in zip(blocks, flat_blocks, strict=True):
        block.add_ops(ops[n] for n in members)
    return cast(ModuleOp, ops[0])
