"""`hfusion-simplify`, and its halves `canonicalize` and `cse`. Each keeps every value to the bit.

The bodies of linalg ops are left alone: what a reduction means depends on the form of its body.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from hfusion_py.passes.rewrite import Builder, blocks_in, rewrite
from hfusion_py.passes.simplify.folds import Folder
from hfusion_py.passes.simplify.redundancy import Merger, erase_dead


@dataclass(frozen=True)
class CanonicalizePass(ModulePass):
    """Folds constants, applies exact identities and drops dead code."""

    name = "canonicalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        folder = Folder(op)
        for block in blocks_in(op):
            rewrite(block, folder.fold)
        erase_dead(op)


@dataclass(frozen=True)
class CsePass(ModulePass):
    """Merges ops that compute the same, and drops dead code."""

    name = "cse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks_in(op):
            rewrite(block, Merger().merge)
        erase_dead(op)


@dataclass(frozen=True)
class SimplifyPass(ModulePass):
    """`canonicalize` and `cse` in one walk, so that each profits from the other."""

    name = "hfusion-simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        folder = Folder(op)
        for block in blocks_in(op):
            _simplify(block, folder)
        erase_dead(op)


def _simplify(block: Block, folder: Folder) -> None:
    merger = Merger()

    def rule(op: Operation, builder: Builder) -> Sequence[SSAValue] | None:
        return folder.fold(op, builder) or merger.merge(op, builder)

    if rewrite(block, rule):
        rewrite(block, Merger().merge)  # what folding made may have been there before
