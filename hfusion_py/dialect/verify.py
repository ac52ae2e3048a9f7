"""Checking a whole module, in time linear in its size, with errors at the user's own line."""

from collections.abc import Iterator
from math import prod

from xdsl.dialects.builtin import (
    AnyFloat,
    IndexType,
    IntegerType,
    MemRefType,
    ModuleOp,
    StridedLayoutAttr,
    StringAttr,
    SymbolRefAttr,
    UnregisteredAttr,
    UnregisteredOp,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator
from xdsl.utils.exceptions import VerifyException

from hfusion_py.dialect import limits
from hfusion_py.dialect.base import bodies
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.cfg import dominator_tree
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import is_shaped, shape_of
from hfusion_py.dialect.upstream.func import CallOp, FuncOp, ReturnOp
from hfusion_py.dialect.walk import ops_of
from hfusion_py.errors import HFusionError, did_you_mean

_BRANCHING = {"func.func": "func.return", "scf.execute_region": "scf.yield"}
"""The ops whose region may have several blocks, each with the terminator that leaves it."""


def verify_module(module: ModuleOp) -> None:
    """Raises an HFusionError at the first op that is wrong."""
    _Verifier().verify(module, set(), 0)


def verify_body(function: FuncOp) -> None:
    """As `verify_module`, for a function that a front end has built, and that calls no other."""
    try:
        for type in function.function_type.inputs:
            verify_type_limits(type)
    except HFusionError as error:
        raise error_at(function, f"{function.name}: {error.message}", error.hint) from None
    _Verifier().verify_block(function.body.block, set(), 2)


def verify_type_limits(type: Attribute) -> None:
    if isinstance(type, IntegerType) and type.width.data > limits.MAX_INTEGER_BITS:
        raise HFusionError(f"{type} is wider than the limit of {limits.MAX_INTEGER_BITS} bits")
    if not is_shaped(type):
        return
    shape = shape_of(type)
    if len(shape) > limits.MAX_RANK:
        raise HFusionError(f"the rank {len(shape)} is above the limit of {limits.MAX_RANK}")
    if any(size is not None and size < 0 for size in shape):
        raise HFusionError(f"{type} has a negative size")
    if prod(size or 1 for size in shape) > limits.MAX_ELEMENTS:
        limit = limits.MAX_ELEMENTS.bit_length() - 1
        raise HFusionError(f"this type has more elements than the limit of 2^{limit}")
    if not isinstance(type.element_type, IntegerType | IndexType | AnyFloat | UnregisteredAttr):
        raise HFusionError(f"the elements must be integers or floats, not {type.element_type}")
    layout = type.layout if isinstance(type, MemRefType) else None
    if isinstance(layout, StridedLayoutAttr) and len(layout.strides) != len(shape):
        raise HFusionError(f"{type} needs one stride per dimension")


class _Verifier:
    def __init__(self) -> None:
        self._good_types: dict[int, Attribute] = {}
        self._good_forms: set[tuple[object, ...]] = set()
        self._terminators: dict[type[Operation], bool] = {}

    def verify(self, op: Operation, visible: set[SSAValue], depth: int) -> None:
        try:
            self._verify_alone(op, visible, depth)
        except VerifyException as error:
            message = " ".join(str(error).split())
            raise error_at(op, f"{op.name}: {message}", getattr(error, "hint", None)) from None
        except HFusionError as error:
            if error.location:
                raise
            raise error_at(op, f"{op.name}: {error.message}", error.hint) from None
        if op.regions:
            isolated = op.has_trait(IsolatedFromAbove, value_if_unregistered=False)
            for region in op.regions:
                self._verify_region(region, set() if isolated else visible, depth + 1)
            if isinstance(op, ModuleOp):
                _verify_calls(op)

    def _verify_region(self, region: Region, visible: set[SSAValue], depth: int) -> None:
        """A block sees the values of the blocks that dominate it; an unreachable one sees all."""
        if len(region.blocks) < 2:
            for block in region.blocks:
                self.verify_block(block, visible, depth)
                visible.difference_update(_defined_in(block))
            return
        children, pending = dominator_tree(region), [(region.blocks[0], True)]
        while pending:
            block, entering = pending.pop()
            if entering:
                self.verify_block(block, visible, depth)
                pending += [(block, False), *((child, True) for child in children[block])]
            else:
                visible.difference_update(_defined_in(block))
        everything = visible.union(*map(_defined_in, region.blocks))
        for block in region.blocks:
            if block not in children:
                self.verify_block(block, everything, depth)

    def verify_block(self, block: Block, visible: set[SSAValue], depth: int) -> None:
        visible.update(block.args)
        for op in ops_of(block):
            self.verify(op, visible, depth)
            visible.update(op.results)

    def _verify_alone(self, op: Operation, visible: set[SSAValue], depth: int) -> None:
        if depth > limits.MAX_NESTING + 1:
            raise Invalid(f"nesting is deeper than the limit of {limits.MAX_NESTING}")
        if not visible.issuperset(op._operands):
            raise Invalid("uses a value that is not defined before it, in its own function")
        if op.regions or not (op.name == "tensor.empty" or isinstance(op, ElementwiseOp)):
            self._verify_rules(op)
            return
        # These ops, the bulk of any program, are right or wrong by their types and properties.
        values = (*op._operands, *op.results)
        form = (
            type(op),
            len(op.results),
            *[id(value.type) for value in values],
            *op.properties,
            *map(id, op.properties.values()),
        )
        if form not in self._good_forms:
            self._verify_rules(op)
            self._good_forms.add(form)

    def _verify_rules(self, op: Operation) -> None:
        for result in op.results:
            self._verify_type(result.type)
        if op.name not in _BRANCHING and any(len(region.blocks) > 1 for region in op.regions):
            raise Invalid(f"only {' and '.join(_BRANCHING)} may have several blocks")
        kind = type(op)
        if kind not in self._terminators:
            self._terminators[kind] = op.has_trait(IsTerminator, value_if_unregistered=False)
        if self._terminators[kind]:
            _verify_terminator(op)
        if op.name == "builtin.unrealized_conversion_cast" and not op.results:
            raise Invalid("needs at least one result")
        if kind is CallOp:  # xDSL's own check searches the module once for every call
            if op.regions or "callee" not in op.properties:
                raise Invalid("needs a callee, and no region")
        else:
            if isinstance(op, ModuleOp) and len(op.regions) == 1:
                _functions_in(op)  # xDSL would report a name given twice at the module
            op.verify_()
        if op.successors:
            _verify_branch(op)
        if op.regions:
            self._verify_regions(op)

    def _verify_regions(self, op: Operation) -> None:
        if isinstance(op, FuncOp):
            for type in op.function_type.inputs:
                self._verify_type(type)
            _verify_function(op)
        if op.name in _BRANCHING:
            _verify_blocks(op)
        if isinstance(op, ModuleOp) and op.body.block.args:
            raise Invalid("takes no block arguments")

    def _verify_type(self, type: Attribute) -> None:
        if id(type) not in self._good_types:
            verify_type_limits(type)
            self._good_types[id(type)] = type


def _defined_in(block: Block) -> list[SSAValue]:
    return [*block.args, *(result for op in block.ops for result in op.results)]


def _verify_blocks(op: Operation) -> None:
    (region,), way_out = op.regions, _BRANCHING[op.name]
    for block in region.blocks:
        last = block.last_op
        if last is None or not (last.name == way_out or last.successors):
            if isinstance(op, FuncOp) and len(region.blocks) == 1:
                raise Invalid(f"@{op.sym_name.data} must end in a return")
            raise Invalid(f"each block must end in {way_out} or in a branch")
        if any(target.parent is not region or not target.prev_block for target in last.successors):
            raise error_at(
                last, f"{last.name}: cannot branch to the first block, or out of its region"
            )
        is_exit = not (isinstance(op, FuncOp) or last.successors)
        if is_exit and (region.blocks[0].args or last.operand_types != op.result_types):
            raise Invalid(
                f"the body must take nothing, and give ({bodies.listed(op.result_types)})"
            )


def _verify_branch(op: Operation) -> None:
    if (parent := op.parent_op()) is None or parent.name not in _BRANCHING:
        raise Invalid(f"must be in the body of {' or '.join(_BRANCHING)}")
    passed = [op.then_arguments, op.else_arguments] if op.name == "cf.cond_br" else [op.operands]  # type: ignore[attr-defined]
    for target, values in zip(op.successors, passed, strict=True):
        if (given := tuple(value.type for value in values)) != tuple(target.arg_types):
            taken = bodies.listed(target.arg_types)
            raise Invalid(f"passes ({bodies.listed(given)}) to a block that takes ({taken})")


def _verify_terminator(op: Operation) -> None:
    parent = op.parent_op()
    if op.next_op is not None:
        raise Invalid("must be the last op of its block")
    if parent is None or (
        parent.has_trait(NoTerminator) and not isinstance(parent, UnregisteredOp)
    ):
        raise Invalid("must be in the body of a function or of another op")
    if isinstance(op, ReturnOp):
        if not isinstance(parent, FuncOp):
            raise Invalid("must be in the body of a function")
        given, declared = op.operand_types, parent.function_type.outputs.data
        if tuple(given) != declared:
            raise Invalid(
                f"gives ({bodies.listed(given)}), but @{parent.sym_name.data} is declared to "
                f"return ({bodies.listed(declared)})"
            )


def _verify_function(op: FuncOp) -> None:
    visibility = op.sym_visibility.data if op.sym_visibility else "public"
    if visibility not in ("public", "private", "nested"):
        raise Invalid(f"'{visibility}' is not a visibility")
    signature = op.function_type
    for attrs, types in ((op.arg_attrs, signature.inputs), (op.res_attrs, signature.outputs)):
        if attrs is not None and len(attrs) != len(types):
            raise Invalid("needs one dictionary of attributes for each argument and result")
        for key in (key for dictionary in attrs or () for key in dictionary.data):
            if "." not in key:
                raise Invalid(f"'{key}' on an argument or result needs a dialect, as in my.{key}")
    if op.is_declaration and visibility == "public":
        raise Invalid("a function with no body cannot be public", "write func.func private")


def _functions_in(module: ModuleOp) -> dict[str, FuncOp]:
    functions: dict[str, FuncOp] = {}
    for op in (op for block in module.regions[0].blocks for op in block.ops):
        name = op.properties.get("sym_name")
        if not (isinstance(op, FuncOp) and isinstance(name, StringAttr)):
            continue
        if functions.setdefault(name.data, op) is not op:
            raise error_at(op, f"@{name.data} is defined twice")
    return functions


def _verify_calls(module: ModuleOp) -> None:
    graph = _CallGraph(_functions_in(module))
    for op in module.ops:
        if not isinstance(op, ModuleOp):
            graph.measure(op, [])


class _CallGraph:
    def __init__(self, functions: dict[str, FuncOp]) -> None:
        self._functions = functions
        self._measured: dict[Operation, tuple[int, int]] = {}

    def measure(self, op: Operation, callers: list[Operation]) -> tuple[int, int]:
        """How deep the calls under `op` go, and how many ops it runs."""
        if op in self._measured:
            return self._measured[op]
        depth = size = 0
        for inner in _ops_in(op):
            size += 1
            if type(inner) is not CallOp:
                continue
            callee = self._callee(inner)
            if callee is op or callee in callers:
                raise error_at(
                    inner, f"@{callee.sym_name.data} calls itself: recursion is not supported"
                )
            if len(callers) < limits.MAX_CALL_DEPTH:
                below, ops = self.measure(callee, [*callers, op])
                depth, size = max(depth, below + 1), size + ops
            if max(depth, len(callers) + 1) > limits.MAX_CALL_DEPTH:
                raise error_at(
                    inner, f"calls nest deeper than the limit of {limits.MAX_CALL_DEPTH}"
                )
            if size > limits.MAX_INLINED_OPS:
                raise error_at(
                    inner, f"calls run more ops than the limit of {limits.MAX_INLINED_OPS:,}"
                )
        self._measured[op] = depth, size
        return depth, size

    def _callee(self, call: Operation) -> FuncOp:
        symbol = call.properties["callee"]
        flat = isinstance(symbol, SymbolRefAttr) and not symbol.nested_references.data
        name = symbol.root_reference.data if isinstance(symbol, SymbolRefAttr) else ""
        if not flat or name not in self._functions:
            hint = did_you_mean(name, self._functions)
            raise error_at(call, f"there is no function {symbol}", hint)
        callee = self._functions[name]
        signature = callee.function_type
        used = tuple(call.operand_types), tuple(call.result_types)
        if used != (signature.inputs.data, signature.outputs.data):
            raise error_at(call, f"the call does not match the type of {symbol}, {signature}")
        return callee


def _ops_in(op: Operation) -> Iterator[Operation]:
    """Like `walk`, but quicker, and it leaves a nested module to its own check."""
    pending = [op]
    while pending:
        current = pending.pop()
        yield current
        if current.regions and not isinstance(current, ModuleOp):
            for region in current.regions:
                for block in region.blocks:
                    pending += reversed(block.ops)
