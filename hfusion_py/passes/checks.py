"""The two passes that let everything after them assume a valid program.

`hfusion-check-support` changes nothing. It refuses, at its line, the first op or type that the
target cannot run.

`hfusion-check-sizes` makes explicit what each op requires of its dynamic sizes. Later passes may
then delete or split the op, and still rely on those sizes being equal.

                                            vec.check equal [%n, %m] "..."
    %0 = elemwise_binary ins(%x, %y)   ==>  %0 = elemwise_binary ins(%x, %y)
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument

from hfusion_py.analysis.shapes import Requirement, Shapes
from hfusion_py.analysis.size_builder import SizeBuilder
from hfusion_py.analysis.sizes import atoms_of
from hfusion_py.analysis.support import check_runnable
from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.blocks import isolated_blocks, tail_of
from hfusion_py.passes.convert import ConvertPass
from hfusion_py.passes.modules import functions_of


@dataclass(frozen=True)
class CheckSupportPass(Pass):
    """Refuse the first op or type that the target cannot run."""

    name = "hfusion-check-support"
    LEVEL, NEEDS = Level.TENSOR, (ConvertPass,)

    def run(self, module: ModuleOp) -> None:
        for function in functions_of(module):
            check_runnable(function, imperative=True)


@dataclass(frozen=True)
class CheckSizesPass(Pass):
    """Insert a run-time check for each thing that an op requires of its sizes."""

    name = "hfusion-check-sizes"
    LEVEL, NEEDS = Level.TENSOR, (CheckSupportPass,)

    def run(self, module: ModuleOp) -> None:
        for function in functions_of(module):
            for block in isolated_blocks(function.body.block):
                erase_dead(block)  # An op that nothing uses refuses no call.
                _insert_checks(block)


def _insert_checks(block: Block) -> None:
    builder, tail = SizeBuilder(block), tail_of(block)
    for requirement in Shapes(block).requirements:
        if not isinstance(op := requirement.op, vec.CheckOp):
            builder.before, builder.location = tail[0] if op in tail else op, op.location
            sizes = [builder.mixed(size) for size in requirement.sizes]
            builder.insert(vec.CheckOp(requirement.relation, sizes, _message(requirement)))


def _message(requirement: Requirement) -> str:
    """Names the op, and the arguments that the sizes come from."""
    values = {atom.value for size in requirement.sizes for atom in atoms_of(size)}
    numbers = sorted(value.index for value in values if isinstance(value, BlockArgument))
    message = f"in '{requirement.op.name}', {requirement.what}"
    if numbers:
        message += f" (from {' and '.join(f'argument {n}' for n in numbers)})"
    return message
