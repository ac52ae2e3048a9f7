"""Inlines calls, and drops the private functions that this leaves unused."""

from collections.abc import Callable, Iterator

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import inner_blocks, ops_under
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.dialect.effects import callee_name, erase
from hfusion_py.dialect.limits import MAX_OPS
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.upstream import tensor
from hfusion_py.dialect.upstream.bufferization import ToMemrefOp
from hfusion_py.dialect.upstream.func import CallOp, FuncOp
from hfusion_py.dialect.walk import ops_of
from hfusion_py.passes.rewrite import Rewriter, replace


class CallGraph:
    def __init__(
        self, functions: dict[str, FuncOp], only: Callable[[FuncOp], bool] | None = None
    ) -> None:
        """If `only` is given, calls to the functions that it rejects are ignored."""
        self._functions, self._only = functions, only
        self._defined = [func for func in functions.values() if not func.is_declaration]
        self._called = {callee for func in self._defined for callee in self._callees(func)}
        self._budget = MAX_OPS

    def _callee(self, op: Operation) -> FuncOp | None:
        if type(op) is not CallOp:
            return None
        callee = self._functions[callee_name(op)]
        return None if callee.is_declaration or (self._only and not self._only(callee)) else callee

    def _callees(self, func: FuncOp) -> Iterator[FuncOp]:
        for op in ops_of(func.body.block):
            for inner in op.walk() if op.regions else (op,):
                if callee := self._callee(inner):
                    yield callee

    def live(self) -> Iterator[FuncOp]:
        """Yields the reachable functions. The caller may rewrite each before its calls are read."""
        found = [f for f in self._defined if f not in self._called or not _is_private(f)]
        seen = set(found)
        for func in found:
            yield func
            for callee in self._callees(func) if self._called else ():
                if callee not in seen:
                    seen.add(callee)
                    found.append(callee)

    def inline(self) -> None:
        for func in self._defined if self._called else ():
            _keep_copies(func)
        for func in self.live() if self._called else ():
            self._inline_into(func.body.block)

    def _inline_into(self, block: Block) -> None:
        op = block.first_op
        while op is not None:
            callee, previous = self._callee(op), op.prev_op
            if callee is None:
                for inner_block in inner_blocks(op):
                    self._inline_into(inner_block)
                op = op.next_op
                continue
            body = callee.body.block
            values: dict[SSAValue, SSAValue] = dict(zip(body.args, op.operands, strict=True))
            copies = [inner.clone(values) for inner in body.ops if inner.next_op]
            self._budget -= len(copies) + 1
            if self._budget < 0:
                raise error_at(op, f"inlining calls makes more ops than the limit of {MAX_OPS:,}")
            block.insert_ops_before(copies, op)
            replace(op, [values[value] for value in yielded_by(body)])
            op = previous.next_op if previous else block.first_op

    def drop_unused(self) -> None:
        for func in self._called.difference(self.live()):
            erase(func)


def _keep_copies(func: FuncOp) -> None:
    """`to_memref(to_tensor(m))` is `m` itself, but only within one function. A cast keeps inlining
    from forming that pair, and so from turning a copy into an alias.
    """
    for op in list(ops_under(func.body.block)):
        if isinstance(op, ToMemrefOp) and isinstance(op.source.owner, Block | CallOp):
            op.operands[0] = Rewriter.ahead_of(op).add(tensor.CastOp(op.source, op.source.type))


def _is_private(func: FuncOp) -> bool:
    return func.sym_visibility is not None and func.sym_visibility.data == "private"
