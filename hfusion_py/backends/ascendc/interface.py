"""A signature with the names that C++, torch and CANN know it by."""

import re
from dataclasses import dataclass
from typing import Any

from hfusion_py.backends.ascendc.signature import REQUIRED, Signature, identifier
from hfusion_py.backends.ascendc.text import Names, camel, variable_name, words_of
from hfusion_py.errors import HFusionError

MOST_RANK = 25
"""As in CANN's shapes."""
DTYPES = {
    "i1": "bool",
    **{f"{u}i{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
}
"""The name that numpy and torch give each type. The order is that of `DType` in hfusion_call.h."""
_C_TYPES = {
    "Tensor": "TensorInfo",
    "float": "double",
    "int": "int64_t",
    "bool": "bool",
    "str": "const char*",
}
_TYPE = re.compile(r"(Tensor|float|int|bool(?!\[)|str(?!\[))(\[\])?(\?)?")


@dataclass(eq=False)
class Slot:
    """A parameter or a result."""

    label: str
    """Its name in Python and in torch's schema."""
    name: str
    """Its name in C++."""
    kind: str
    is_list: bool
    is_optional: bool
    is_result: bool
    default: Any = REQUIRED
    keyword_only: bool = False
    needs_dense: bool = False
    is_written: bool = False
    """Whether any variant updates it in place."""
    has_ranks: bool = False
    """Whether its rank differs among the variants."""
    is_strided: bool = False
    """Whether the kernels address it by strides that its type declares."""

    @property
    def is_tensor(self) -> bool:
        return self.kind == "Tensor"

    @property
    def cann_name(self) -> str:
        """CANN turns it into a variable of its generated code, where it must not collide."""
        return self.label if self.name == variable_name(self.label) else self.name

    @property
    def c_type(self) -> str:
        type = f"List<{_C_TYPES[self.kind]}>" if self.is_list else _C_TYPES[self.kind]
        return f"Optional<{type}>" if self.is_optional else type

    @property
    def held(self) -> str:
        """The C++ for its value, in the tiling function."""
        return f"{'plan' if self.is_result else 'call'}.{self.name}" + ".value" * self.is_optional

    def item(self, index: int | None) -> str:
        return self.held if index is None else f"{self.held}{'.items' * self.is_result}[{index}]"


class Interface:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        words = words_of(signature.name, "op")
        # With a suffix, no name is a keyword or one of the vendor's own operators.
        full = [*words, "custom"]
        self.stem, self.op_type, self.name = "_".join(full), camel(full), camel(words)
        if set(words) in ({"plan"}, {"launch"}, {"call"}, {"run"}, {"kernel"}):
            self.name += "Op"  # Or `PlanPlan` would be both a type and a function.
        self.namespace = f"hfusion_{'_'.join(words)}"
        self.names, self._labels = Names(), list[str]()
        self.parameters = [self._slot(p.name, p.type, False, *p[2:]) for p in signature.parameters]
        self.results = [self._slot(*result, True) for result in signature.results]
        self.by_name = {
            given.name: slot
            for given, slot in zip(signature.parameters, self.parameters, strict=True)
        }
        self.inputs = [slot for slot in self.parameters if slot.is_tensor]
        self.attributes = [slot for slot in self.parameters if not slot.is_tensor]
        self.outputs = [slot for slot in self.results if slot.is_tensor]

    def _slot(self, name: str, type: str, is_result: bool, *rest: Any) -> Slot:
        found = _TYPE.fullmatch(type)
        if not found or (is_result and type not in ("Tensor", "Tensor[]", "float", "int", "bool")):
            raise HFusionError(f"{name} has the type {type}, which an operator cannot have there")
        self._labels.append(label := identifier(name, self._labels))
        kind, is_list, is_optional = found[1], bool(found[2]), bool(found[3])
        return Slot(label, self.names.new(name), kind, is_list, is_optional, is_result, *rest)
