"""The `hfusion` ops that update a memref element by element, and may give what it held."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_result_def,
    prop_def,
    traits_def,
)

from hfusion_py.dialect.attributes import AtomicKindAttr, atomic_function
from hfusion_py.dialect.base.checks import (
    verify_arithmetic_type,
    verify_atomic_kind,
    verify_like,
    verify_mask,
)
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.syntax import FormattedOp
from hfusion_py.dialect.effects import OperandEffects
from hfusion_py.dialect.interfaces import TensorOp
from hfusion_py.dialect.types import is_memref, is_tensor, scalar_type
from hfusion_py.numerics.elements import I1
from hfusion_py.numerics.terms import Term, select

Terms = Mapping[SSAValue, Term]
"""The elements of each operand."""

_RESULT = "(`->` type($result)^)?"


class AtomicOp(TensorOp, FormattedOp):
    traits = traits_def(OperandEffects())

    if TYPE_CHECKING:  # each op declares its operands, in its own order
        source: SSAValue
        dest: SSAValue

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return (self.dest,)

    @abstractmethod
    def updated(self, terms: Terms) -> list[Term]:
        """The new contents of each destination."""

    def verify_(self) -> None:
        if not is_memref(self.dest.type):
            raise Invalid(f"outs must be a memref, not {self.dest.type}", "a tensor is no memory")
        for value in (self.source, *self.results):
            verify_like(value, self.dest)
        if not all(map(is_tensor, self.result_types)):
            raise Invalid("gives the old contents as a tensor")


@irdl_op_definition
class AtomicXchgOp(AtomicOp):
    """A memref as `source` receives the old values."""

    name = "hfusion.atomic_xchg"
    FORMAT: ClassVar[str] = f"attr-dict `ins`($source) `outs`($dest) (`mask`($mask^))? {_RESULT}"

    source = operand_def()
    dest = operand_def()
    mask = opt_operand_def()
    result = opt_result_def()

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return (self.source, self.dest) if is_memref(self.source.type) else (self.dest,)

    def updated(self, terms: Terms) -> list[Term]:
        old, new = terms[self.dest], terms[self.source]
        if self.mask is not None:
            mask = terms[self.mask].to(I1)
            old, new = select(mask, old, new), select(mask, new, old)
        return [old, new][-len(self.destinations) :]

    def verify_(self) -> None:
        super().verify_()
        verify_mask(self.mask, self.dest)


@irdl_op_definition
class AtomicCasOp(AtomicOp):
    name = "hfusion.atomic_cas"
    FORMAT: ClassVar[str] = f"attr-dict `ins`($expected, $source) `outs`($dest) {_RESULT}"

    expected = operand_def()
    source = operand_def()
    dest = operand_def()
    result = opt_result_def()

    def updated(self, terms: Terms) -> list[Term]:
        old = terms[self.dest]
        return [select(old.equals(terms[self.expected]), terms[self.source], old)]

    def verify_(self) -> None:
        super().verify_()
        verify_like(self.expected, self.dest)
        verify_arithmetic_type(self.dest.type)


@irdl_op_definition
class AtomicRmwOp(AtomicOp):
    name = "hfusion.atomic_rmw"
    FORMAT: ClassVar[str] = (
        f"attr-dict `ins`($source) `outs`($dest) `atomic_kind` `=` $atomic_kind {_RESULT}"
    )

    source = operand_def()
    dest = operand_def()
    result = opt_result_def()
    atomic_kind = prop_def(AtomicKindAttr)

    def updated(self, terms: Terms) -> list[Term]:
        old, new = terms[self.dest], terms[self.source]
        function = atomic_function(self.atomic_kind.data, old.element)
        return [old.apply(function, new) if function else new]

    def verify_(self) -> None:
        super().verify_()
        verify_arithmetic_type(self.dest.type)
        verify_atomic_kind(self.atomic_kind.data, scalar_type(self.dest.type))
