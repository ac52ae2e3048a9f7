"""The dialects that we read. Each is imported when the text first names it."""

from functools import partial
from importlib import import_module

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, UnregisteredAttr, UnregisteredOp
from xdsl.ir import Attribute, Dialect

from hfusion_py.dialect.attributes import verbatim_attr

DIALECTS = {
    "affine": "upstream.affine:Affine",
    "annotation": "upstream.annotation:Annotation",
    "arith": "upstream.arith:Arith",
    "ascend": "ascend:Ascend",
    "bufferization": "upstream.bufferization:Bufferization",
    "cf": "upstream.cf:Cf",
    "cpu": "cpu:Cpu",
    "func": "upstream.func:Func",
    "gpu": "upstream.gpu:Gpu",
    "hacc": "upstream.hacc:Hacc",
    "hfusion": "hfusion:HFusion",
    "iree_linalg_ext": "upstream.linalg_ext:LinalgExt",
    "linalg": "upstream.linalg:Linalg",
    "llvm": "upstream.llvm:Llvm",
    "math": "upstream.math:Math",
    "memref": "upstream.memref:MemRef",
    "ml_program": "upstream.globals:MLProgram",
    "scf": "upstream.scf:Scf",
    "scope": "upstream.scope:Scope",
    "symbol": "upstream.symbol:Symbol",
    "tensor": "upstream.tensor:Tensor",
    "tile": "tile:Tile",
    "tm_tensor": "upstream.linalg_ext:TMTensor",
    "vec": "vec:Vec",
}
"""For each dialect, the module of this package that holds it, and its name there."""

# The attributes of these dialects only steer the vendor's compiler, so all are kept as written.
_VERBATIM_DIALECTS = ("dlti", "gpu", "hacc", "hivm", "hivm_regbaseintrins", "llvm")

# xDSL lists its abstract stand-ins for unknown ops and attributes, which no text may name.
_BUILTIN = Dialect(
    Builtin.name,
    [op for op in Builtin.operations if op is not UnregisteredOp],
    [attribute for attribute in Builtin.attributes if attribute is not UnregisteredAttr],
)


class _Context(Context):
    def get_optional_attr(self, name: str) -> type[Attribute] | None:
        dialect = name.partition(".")[0]
        self.get_optional_dialect(dialect)
        if name in self._loaded_attrs:
            return self._loaded_attrs[name]
        kept = self.allow_unregistered or dialect in _VERBATIM_DIALECTS
        return verbatim_attr(name) if kept else None


def load_dialect(name: str) -> Dialect:
    module, _, member = DIALECTS[name].partition(":")
    dialect: Dialect = getattr(import_module(f"{__package__}.{module}"), member)
    return dialect


def make_context(*, allow_unregistered: bool = False) -> Context:
    context = _Context(allow_unregistered)
    context.load_dialect(_BUILTIN)
    for name in DIALECTS:
        context.register_dialect(name, partial(load_dialect, name))
    return context
