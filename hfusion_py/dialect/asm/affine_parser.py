"""Reading affine maps: xDSL's parser, plus products and quotients by symbols, within limits."""

from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
)
from xdsl.parser import AffineParser
from xdsl.utils.mlir_lexer import MLIRToken

from hfusion_py.dialect.limits import MAX_AFFINE_OPERATORS

_SCALING = {
    "*": AffineBinaryOpKind.Mul,
    "floordiv": AffineBinaryOpKind.FloorDiv,
    "ceildiv": AffineBinaryOpKind.CeilDiv,
    "mod": AffineBinaryOpKind.Mod,
}


class SemiAffineParser(AffineParser):
    def parse_affine_map(self) -> AffineMap:
        start, map = self.pos, super().parse_affine_map()
        for expr in (expr for result in map.results for expr in result.dfs()):
            if isinstance(expr, AffineConstantExpr) and abs(expr.value) >= 1 << 63:
                self.raise_error("a constant of this map does not fit in 64 bits", start)
        return map

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: MLIRToken) -> AffineExpr:
        expr = self._combine(lhs, rhs, binop)
        if sum(isinstance(part, AffineBinaryOpExpr) for part in expr.dfs()) > MAX_AFFINE_OPERATORS:
            message = f"this map has more operators than the limit of {MAX_AFFINE_OPERATORS}"
            self.raise_error(message, binop.span)
        return expr

    def _combine(self, lhs: AffineExpr, rhs: AffineExpr, binop: MLIRToken) -> AffineExpr:
        kind = _SCALING.get(binop.text)
        if kind is AffineBinaryOpKind.Mul:
            if isinstance(lhs, AffineConstantExpr) or _has_dimension(rhs):
                lhs, rhs = rhs, lhs
        elif kind is not None and rhs == AffineConstantExpr(0):
            self.raise_error("this map divides by zero", binop.span)
        if kind is None or isinstance(rhs, AffineConstantExpr):
            return super()._create_binop_expr(lhs, rhs, binop)
        if _has_dimension(rhs):
            self.raise_error(f"'{binop.text}' by a dimension is not affine", binop.span)
        return AffineBinaryOpExpr(kind, lhs, rhs)


def _has_dimension(expr: AffineExpr) -> bool:
    return any(isinstance(part, AffineDimExpr) for part in expr.dfs())
