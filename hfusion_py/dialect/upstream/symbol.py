"""The vendor's `symbol` dialect, which names the dynamic sizes of a program exported from torch.

    %n = symbol.symbolic_int @n {max_val = 4096, min_val = 1} : index
    symbol.bind_symbolic_shape %x, [%n], affine_map<()[s0] -> (s0 * 2, 8)> : tensor<?x8xf32>

Ranges and bindings are the exporter's promises. `hfusion-desugar` uses them only to give each
symbol a value.
"""

from typing import ClassVar

from xdsl.dialects.builtin import AffineMapAttr, IndexType, IntegerAttr, SymbolRefAttr
from xdsl.ir import Dialect
from xdsl.ir.affine import AffineMap
from xdsl.irdl import (
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.syntax import FormattedOp
from hfusion_py.dialect.types import is_shaped, shape_of


def _verify_map(map: AffineMap, symbols: int, results: int) -> None:
    if (map.num_dims, map.num_symbols, len(map.results)) != (0, symbols, results):
        raise Invalid(f"the map must take {symbols} symbols and no dimension, and give {results}")


@irdl_op_definition
class SymbolicIntOp(FormattedOp):
    """A named size: a formula of its operands, or else whatever the shapes bound to it say."""

    name = "symbol.symbolic_int"
    FORMAT: ClassVar[str] = (
        "$symbol_name (` ` `[` $symbols `]` `,` $int_expressions^)? attr-dict `:` type($result)"
    )

    symbols = var_operand_def(IndexType)
    result = result_def(IndexType)
    symbol_name = prop_def(SymbolRefAttr)
    min_val = prop_def(IntegerAttr)
    max_val = prop_def(IntegerAttr)
    int_expressions = opt_prop_def(AffineMapAttr)

    irdl_options = (ParsePropInAttrDict(),)
    traits = traits_def(Pure())

    @property
    def formula(self) -> AffineMap | None:
        map = self.int_expressions
        return map.data if map is not None and map.data.results else None

    def verify_(self) -> None:
        if self.int_expressions is not None:
            _verify_map(self.int_expressions.data, len(self.symbols), int(bool(self.formula)))
        elif self.symbols:
            raise Invalid("needs a map for its operands")


@irdl_op_definition
class BindShapeOp(FormattedOp):
    """States each size of `shaped` as a formula of `symbols`."""

    name = "symbol.bind_symbolic_shape"
    FORMAT: ClassVar[str] = (
        "$shaped `,` `[` $symbols `]` `,` $shape_expressions attr-dict `:` type($shaped)"
    )

    shaped = operand_def()
    symbols = var_operand_def(IndexType)
    shape_expressions = prop_def(AffineMapAttr)

    def verify_(self) -> None:
        if not is_shaped(self.shaped.type):
            raise Invalid(f"expected a ranked tensor or memref, not {self.shaped.type}")
        _verify_map(self.shape_expressions.data, len(self.symbols), len(shape_of(self.shaped.type)))


Symbol = Dialect("symbol", [SymbolicIntOp, BindShapeOp])
