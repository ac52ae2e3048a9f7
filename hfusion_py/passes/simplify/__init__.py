"""`hfusion-simplify`, and its halves `canonicalize` and `cse`. Each keeps every value to the bit.

    %0 = elemwise_binary mul ins(%x, %one)
    %1 = elemwise_unary exp ins(%0)          ==>   %1 = elemwise_unary exp ins(%x)
    %2 = elemwise_unary exp ins(%x)                return %1, %1
    return %1, %2

The bodies of linalg ops are left alone, because a reduction is recognised by the form of its body.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.marks import is_marked
from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import erase_dead, is_pure
from hfusion_py.dialect.upstream.func import CallOp
from hfusion_py.passes.base import Pass
from hfusion_py.passes.modules import functions_of
from hfusion_py.passes.rewrite import Rewriter, Rule, blocks_in, rewrite
from hfusion_py.passes.simplify.folds import Folder
from hfusion_py.passes.simplify.narrowing import narrow_f64


@dataclass(frozen=True)
class CanonicalizePass(Pass):
    """Folds constants, applies exact identities and drops dead code."""

    name = "canonicalize"

    def run(self, module: ModuleOp) -> None:
        _simplify(module, Folder(module).fold)


@dataclass(frozen=True)
class CsePass(Pass):
    """Merges ops that compute the same, and drops dead code."""

    name = "cse"

    def run(self, module: ModuleOp) -> None:
        _simplify(module, _merge)


@dataclass(frozen=True)
class SimplifyPass(Pass):
    """`canonicalize` and `cse` in one walk; and f32 for f64, where no bit changes."""

    name = "hfusion-simplify"

    def run(self, module: ModuleOp) -> None:
        fold = Folder(module).fold

        def rule(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
            return fold(op, builder) or _merge(op, builder)

        _simplify(module, rule)
        if sum(map(narrow_f64, blocks_in(module))):
            _simplify(module, rule)


def _simplify(module: ModuleOp, rule: Rule) -> None:
    for block in blocks_in(module):
        rewrite(block, rule)
    for function in functions_of(module):
        erase_dead(function.body.block)


def _merge(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    if isinstance(op, vec.LaunchOp):  # it writes tensors in place
        builder.forget()
    if not op.results or isinstance(op, CallOp) or not is_pure(op) or is_marked(op):
        return None
    first = builder.first_like(op)
    return None if first is op else first.results
