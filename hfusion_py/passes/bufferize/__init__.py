"""`hfusion-bufferize`: rewrites the ops on memrefs as ops on tensors, which later passes can fuse.

A buffer that is only ever used whole, in one block, is *promoted*: it becomes a chain of tensors.
An argument is then read once at the top of the function, and written once at its end.

    linalg.exp ins(%x) outs(%tmp)           %0 = bufferization.to_tensor %x
    linalg.add ins(%tmp, %x) outs(%x)  ==>  %1 = linalg.exp ins(%0)
                                            %2 = linalg.add ins(%1, %0)
                                            bufferization.materialize_in_destination %2 in %x

Memory that views or control flow reach stays memory, and is left to explicit loads and stores.

    %row = memref.subview %x[%i, 0]         %row = memref.subview %x[%i, 0]
    linalg.exp ins(%row) outs(%row)    ==>  %0 = tile.load %row
                                            %1 = linalg.exp ins(%0)
                                            tile.store %1 into %row

`idioms.py` and `lanes.py` then recover the single accesses behind Triton's longer spellings, and
`bounds.py` says which of them must stay inside their buffers.
"""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.analysis.control import is_imperative, is_kernel, ops_under
from hfusion_py.analysis.support import Checker
from hfusion_py.dialect import tile
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.bufferize.bounds import bound_accesses
from hfusion_py.passes.bufferize.idioms import form_padded_loads, join_atomics, mask_stores
from hfusion_py.passes.bufferize.lanes import vectorize_loops
from hfusion_py.passes.bufferize.memrefs import remove_memrefs
from hfusion_py.passes.bufferize.promotion import has_memref_ops
from hfusion_py.passes.bufferize.scalars import scalarize
from hfusion_py.passes.inline import InlinePass
from hfusion_py.passes.modules import scopes_in
from hfusion_py.passes.triton import ImportTritonPass


@dataclass(frozen=True)
class PromotePass(Pass):
    """Bufferize only what needs no `tile` op, so that the vendor's tools can read the result."""

    name = "hfusion-promote-memrefs"
    LEVEL = Level.TENSOR
    NEEDS: ClassVar[tuple[type[Pass], ...]] = (InlinePass,)
    USES_TILES: ClassVar[bool] = False
    KEEPS_ALLOCS: ClassVar[bool] = False
    """Whether a function with `tile` ops keeps even the allocations that could be promoted."""

    def run(self, module: ModuleOp) -> None:
        for _, functions in scopes_in(module):
            checker = Checker(functions, imperative=self.USES_TILES)
            for function in (one for one in functions.values() if not one.is_declaration):
                in_tiles = self.USES_TILES and is_imperative(function)
                # A function that the checker does not accept is refused when it is lowered.
                if (in_tiles or has_memref_ops(function)) and checker.accepts(function):
                    _bufferize(function, in_tiles, self.KEEPS_ALLOCS)


@dataclass(frozen=True)
class BufferizePass(PromotePass):
    """Rewrite ops on memrefs as ops on tensors, with loads and stores where memory must stay."""

    name = "hfusion-bufferize"
    NEEDS = (ImportTritonPass, InlinePass)
    USES_TILES = True


def _bufferize(function: FuncOp, in_tiles: bool, keeps_allocs: bool) -> None:
    body = function.body.block
    accesses = (op for op in ops_under(body) if isinstance(op, tile.AccessOp))
    # A kernel that already says where its lanes may go has no mask left to recover.
    has_idioms = in_tiles and is_kernel(function) and all(map(tile.is_speculative, accesses))
    if in_tiles:
        scalarize(body)
        erase_dead(body)
    # A kernel keeps them too, since its masked loads are spelled with them.
    promotes = not (in_tiles and (keeps_allocs or is_kernel(function)))
    remove_memrefs(function, in_tiles, promotes)
    idioms = [form_padded_loads]
    if has_idioms:
        idioms += [join_atomics, vectorize_loops, mask_stores, bound_accesses]
    for recognize in idioms:
        recognize(body)
        erase_dead(body)
