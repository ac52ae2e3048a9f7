"""What a rule is, and what it is given."""

from collections.abc import Callable
from enum import Enum, auto
from inspect import Signature, signature
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.function import FunctionBuilder
from hfusion_py.frontend.builder.types import DType, element_for
from hfusion_py.frontend.builder.values import Value, constant, size_value
from hfusion_py.numerics.casts import scalar
from hfusion_py.torch.dtypes import FROM_TORCH, is_float, widened
from hfusion_py.torch.nodes import example_of, tensors_of


class Kind(Enum):
    PLAIN = auto()
    VIEW = auto()
    """Replayed in each region that reads it, as is the next."""
    GENERATOR = auto()
    """Reads no tensor. An argument that is one is passed as None."""
    OVERWRITE = auto()
    """Does not read its first argument, which is passed as None."""


class Rule(NamedTuple):
    build: Callable[..., Any]
    """Takes a `Call`, then ATen's arguments: a `Value` for a tensor, and sizes as torch has them.

    The result may have any dtype, and a shape that broadcasts to the right one.
    """
    kind: Kind
    signature: Signature


RULES: dict[str, Rule] = {}
"""By `op.overload`, or by `op` for all its overloads."""


def rule(names: str, kind: Kind = Kind.PLAIN) -> Callable[[Callable[..., Any]], Any]:
    def register(build: Callable[..., Any]) -> Callable[..., Any]:
        for name in names.split():
            full = name if name.startswith("prims.") else f"aten.{name}"
            RULES[full] = Rule(build, kind, signature(build))
        return build

    return register


def rule_for(node: Node) -> Rule | None:
    if not isinstance(node.target, torch._ops.OpOverload):
        return None
    name = str(node.target)
    return RULES.get(name) or RULES.get(name.rpartition(".")[0])


class Number(NamedTuple):
    """A number that only the host knows. It becomes an argument of the type that is asked for."""

    as_dtype: Callable[[DType], Value]


class Call:
    """The node being translated. Its types are those that torch worked out."""

    def __init__(
        self, node: Node, builder: FunctionBuilder, size: Callable[[Any], Size], has_f64: bool
    ) -> None:
        self.node, self.builder, self.size, self.has_f64 = node, builder, size, has_f64
        self.results = tensors_of(node)
        self.lookups: list[tuple[Value, Size, Size]] = []
        """The rule lists the indices that it uses, each with its half-open range."""

    @property
    def dtype(self) -> DType:
        return FROM_TORCH[self.results[0].dtype]

    @property
    def shape(self) -> Shape:
        return tuple(map(self.size, self.results[0].shape))

    def example(self, number: int = 0) -> Any:
        """What torch knows of an argument."""
        given = self.node.args[number]
        return example_of(given) if isinstance(given, Node) else given

    def promoted(self) -> DType:
        """The type in which the first two arguments are compared."""
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        _, dtype = elementwise_dtypes(self.example(0), self.example(1), type_promotion_kind=kind)
        return FROM_TORCH[dtype]

    def cast(self, operand: Any, dtype: DType | None = None) -> Value:
        """A tensor or any kind of number, by default in the dtype of the result."""
        dtype = dtype or self.dtype
        if isinstance(operand, Value):
            return operand.convert(dtype)
        if isinstance(operand, Number):
            return operand.as_dtype(dtype).convert(dtype)
        if isinstance(operand, torch.SymInt):
            return size_value(self.builder, self.size(operand), dtype)
        if not isinstance(operand, int | float):
            raise HFusionError(f"an operand is a {type(operand).__name__}")
        if dtype.kind == "b" or (isinstance(operand, float) and not is_float(dtype)):
            return constant(self.builder, np.array(operand)).convert(dtype)
        return constant(self.builder, scalar(operand, element_for(dtype)).view(dtype))

    def wide(self, operand: Any) -> Value:
        """Rounded to the dtype of the result, then widened to the one that torch computes in."""
        return self.cast(operand).convert(widened(self.dtype))

    def unrounded(self, operand: Any) -> Value:
        """Straight in the dtype that torch computes in, with no rounding to 16 bits on the way."""
        return self.cast(operand, widened(self.dtype))

    def tensor(self, operand: Any) -> Value:
        """With at least one axis, since torch lets a 0-d tensor have a dimension 0."""
        value = self.cast(operand, FROM_TORCH[self.example().dtype])
        return value.reshape(value.shape or (1,))


def is_exactly(operand: Any, number: float) -> bool:
    """Asks without making torch guard on a symbol."""
    return isinstance(operand, int | float) and operand == number
