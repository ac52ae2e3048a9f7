"""Finds, before anything runs, the first op that we cannot run."""

from collections.abc import Iterable
from functools import cache

from xdsl.ir import Attribute, Block, Operation

from hfusion_py.analysis.control import is_imperative_op
from hfusion_py.dialect import hfusion, vec
from hfusion_py.dialect.base.arith_style import ArithOp
from hfusion_py.dialect.base.two_results import TwoResultOp
from hfusion_py.dialect.context import DIALECTS
from hfusion_py.dialect.effects import callee_name, functions_beside
from hfusion_py.dialect.limits import MAX_CALL_DEPTH
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import element_of, is_memref, is_shaped, shape_of, shapes_agree
from hfusion_py.dialect.upstream import affine, arith, cf, linalg, tensor
from hfusion_py.dialect.upstream.func import CallOp, FuncOp
from hfusion_py.dialect.upstream.globals import GlobalOp, ReadGlobalOp
from hfusion_py.dialect.upstream.linalg import ElementwiseKindOp
from hfusion_py.errors import HFusionError

_ON_SCALARS = (
    ArithOp,
    CallOp,
    affine.AffineOp,
    arith.ConstantOp,
    linalg.IndexOp,
    TwoResultOp,
    cf.AssertOp,
)
_READING_TENSORS = (tensor.DimOp, tensor.ExtractOp)

_HINTS = {
    "vec": "the reference runs tensor IR: give it the program as it was before lowering",
}


@cache
def is_supported(op_class: type[Operation]) -> bool:
    """Whether we give the op a meaning, and do not just read and print it."""
    dialect = op_class.dialect_name()
    is_only_read = issubclass(op_class, (FuncOp, GlobalOp, ElementwiseKindOp))
    is_lowered = dialect in ("vec", "cpu", "ascend") and op_class is not vec.CheckOp
    return dialect in DIALECTS and not (is_lowered or is_only_read)


def check_runnable(func: FuncOp, *, imperative: bool = False) -> None:
    """Raises an error at the first op, in `func` or in what it calls, that we do not run."""
    Checker(functions_beside(func), imperative).check_function(func, func)


class Checker:
    """Looks at each function once, however often it is called."""

    def __init__(self, functions: dict[str, FuncOp], imperative: bool = False) -> None:
        """Only if `imperative` does it accept control flow and views of memory."""
        self._functions, self._imperative = functions, imperative
        self._callers: list[FuncOp] = []
        self._checked: set[tuple[FuncOp, bool]] = set()
        self._good_types: dict[int, Attribute] = {}

    def accepts(self, op: Operation) -> bool:
        try:
            if isinstance(op, FuncOp):
                self.check_function(op, op)
            else:
                self._check_op(op, in_body=False)
        except HFusionError:
            self._callers.clear()
            return False
        return True

    def check_function(self, func: FuncOp, user: Operation, in_body: bool = False) -> None:
        name = f"@{func.sym_name.data}"
        if func.is_declaration:
            raise error_at(user, f"{name} has no body, so it cannot run", "define it in this file")
        if func in self._callers:
            raise error_at(user, f"{name} calls itself: recursion is not supported")
        if len(self._callers) > MAX_CALL_DEPTH:
            raise error_at(user, f"calls nest deeper than the limit of {MAX_CALL_DEPTH}")
        if (func, in_body) not in self._checked:
            self._callers.append(func)
            self._check_types(func, func.function_type.inputs)
            self._check_block(func.body.block, in_body)
            self._checked.add((self._callers.pop(), in_body))

    def _check_block(self, block: Block, in_body: bool) -> None:
        for op in block.ops:
            if op.next_op is not None:
                self._check_op(op, in_body)

    def _check_op(self, op: Operation, in_body: bool) -> None:
        if not is_supported(type(op)) or (is_imperative_op(type(op)) and not self._imperative):
            unregistered = getattr(op, "op_name", None)
            name = unregistered.data if unregistered else op.name
            raise error_at(op, f"{name} is not supported", _HINTS.get(name.partition(".")[0]))
        types = (*op.operand_types, *op.result_types)
        self._check_types(op, types)
        on_scalars = isinstance(op, _ON_SCALARS) and not any(map(is_shaped, types))
        if in_body and not (on_scalars or isinstance(op, _READING_TENSORS)):
            hint = "a body may compute on scalars, and read tensors with tensor.extract"
            raise error_at(op, f"{op.name} is not supported in the body of another op", hint)
        if isinstance(op, ArithOp):
            if is_memref(op.results[0].type):
                raise error_at(op, f"{op.name} is not supported on memrefs")
        elif isinstance(op, CallOp):
            self.check_function(self._functions[callee_name(op)], op, in_body)
        elif isinstance(op, ReadGlobalOp):
            _ = op.array
        elif isinstance(op, hfusion.FlipOp) and op.axis is None:
            raise error_at(op, f"{op.source.type} has no dimension {op.flip_axis.value.data}")
        elif isinstance(op, hfusion.ScanOp) and not shapes_agree(*map(shape_of, types)):
            raise error_at(op, f"{op.name} cannot make a {types[1]} of a {types[0]}")
        for region in op.regions:
            for block in region.blocks:
                self._check_block(block, in_body=op.dialect_name() != "scf")

    def _check_types(self, op: Operation, types: Iterable[Attribute]) -> None:
        for type in types:
            if id(type) not in self._good_types:
                try:
                    element_of(type)
                except HFusionError as error:
                    raise error_at(op, error.message, error.hint) from None
                self._good_types[id(type)] = type
