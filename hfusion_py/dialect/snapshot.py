"""A module as bytes, for the disk cache. They are much quicker to write and read than text.

Only the code that wrote a snapshot can read it, so it is no format to keep.
"""

import io
import pickle
from collections.abc import Iterable
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from hfusion_py.cache import key_of

MOST_BYTES = 4 << 20
"""A larger module is mostly constants, which are cheaper to lower again than to store."""


class _Capped(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MOST_BYTES:
            raise pickle.PicklingError
        return super().write(data)


def cache_key(ops: Iterable[Operation], facts: object) -> str | None:
    """Names what is made of these modules or kernels. None if one of them has no snapshot."""
    data = [snapshot(op) or b"" for op in ops]
    return key_of(facts, *data) if all(data) else None


def snapshot(top: Operation) -> bytes | None:
    """None if the op is too large, or holds an attribute of an unknown dialect."""
    # pickle would recurse along the lists of ops and uses, so they are flattened to numbers.
    ops = list(top.walk())
    blocks = [block for op in ops for region in op.regions for block in region.blocks]
    values: list[SSAValue] = [argument for block in blocks for argument in block.args]
    values += [result for op in ops for result in op.results]
    number = {one: n for group in (ops, blocks, values) for n, one in enumerate(group)}
    flat = (
        [(block.arg_types, [number[op] for op in block.ops]) for block in blocks],
        [
            (
                *(type(op), op.result_types, op.properties, op.attributes, op.location),
                *([number[one] for one in group] for group in (op.operands, op.successors)),
                [[number[block] for block in region.blocks] for region in op.regions],
            )
            for op in ops
        ],
        [value.name_hint for value in values],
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
