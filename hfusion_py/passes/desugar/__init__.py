"""`hfusion-desugar`: rewrites the ops that are only another way to write ones that we run.

The reference and every later pass then see one block in each region, ranked types, and no control
flow but `scf.for`, `scf.if` and `scf.while`. Each module here has a fuller example.

    cf.br ^bb1(%x : f32)
    ^bb1(%y: f32):         ==>   return %x : f32
      return %y : f32
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.upstream.linalg_windows import WINDOWED_OPS
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.modules import functions_of

SUGAR = {
    *("cf.br", "cf.cond_br", "scf.execute_region", "scope.scope", "memref.rank"),
    *("scf.forall", "scf.forall.in_parallel", "scf.parallel", "scf.reduce"),
    "tensor.parallel_insert_slice",
    *("symbol.symbolic_int", "symbol.bind_symbolic_shape"),
    *(op.name for op in WINDOWED_OPS),
}
_UNRANKED = ("unranked_memref", "unranked_tensor")


@dataclass(frozen=True)
class DesugarPass(Pass):
    """Rewrites branches, parallel loops, scopes, symbols, pooling and unranked types."""

    name = "hfusion-desugar"
    LEVEL = Level.TENSOR

    def run(self, module: ModuleOp) -> None:
        # Few programs need these, so they are imported late.
        from hfusion_py.passes.desugar import branches, loops, ranks, symbols, windows

        for function in filter(_has_sugar, functions_of(module)):
            branches.structure(function)
            loops.serialize(function)
            symbols.resolve(function)
            windows.generalize(function)
        ranks.infer(module)


def has_sugar(module: ModuleOp) -> bool:
    return any(map(_has_sugar, functions_of(module)))


def _has_sugar(op: Operation) -> bool:
    if isinstance(op, FuncOp) and any(type.name in _UNRANKED for type in op.function_type.inputs):
        return True
    for region in op.regions:
        if len(region.blocks) > 1:
            return True
        for inner in region.ops if region.blocks else ():
            if inner.name in SUGAR or (inner.regions and _has_sugar(inner)):
                return True
            if inner.name.endswith(".cast") and any(
                r.type.name in _UNRANKED for r in inner.results
            ):
                return True
    return False
