"""Gives a rank to each `memref<*xf32>` and `tensor<*xf32>`.

A value that is cast from a ranked one is that value. An argument takes the type that the function
casts it to. One that is only reinterpreted or copied whole is a flat buffer, for which the caller
may pass an array of any rank. What is still unranked after this is refused when it is compiled.

    func.func @f(%p: memref<*xf32>) {         func.func @f(%p: memref<?xf32> {hfusion.any_rank}) {
      memref.reinterpret_cast %p to ...         memref.reinterpret_cast %p to ...
"""

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    MemRefType,
    ModuleOp,
    TensorType,
    UnitAttr,
    UnrankedMemRefType,
    UnrankedTensorType,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter as StockRewriter

from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.names import name_argument
from hfusion_py.dialect.types import is_shaped, scalar_type, shape_of, shapes_agree
from hfusion_py.dialect.upstream import memref, tensor
from hfusion_py.dialect.upstream.func import ANY_RANK, FuncOp, ReturnOp
from hfusion_py.passes.inline.calls import CallGraph
from hfusion_py.passes.rewrite import Rewriter, replace

_UNRANKED = (UnrankedMemRefType, UnrankedTensorType)
_CASTS = (memref.CastOp, tensor.CastOp)
_POINTER_USERS = (memref.ReinterpretCastOp, memref.AddressOp, memref.CopyOp)
_RANKED_USERS = (*_POINTER_USERS, memref.DeallocOp, memref.DimOp, tensor.DimOp)


def infer(module: ModuleOp) -> None:
    for inner in module.ops:
        if isinstance(inner, ModuleOp):
            infer(inner)
    functions = {op.sym_name.data: op for op in module.ops if isinstance(op, FuncOp)}
    calls = CallGraph(functions, only=_has_unranked_signature)  # Each call may bring its own rank.
    calls.inline()
    calls.drop_unused()
    for function in functions.values():
        if function.parent and not function.is_declaration:
            _infer_in(function)


def _has_unranked_signature(function: FuncOp) -> bool:
    types = function.function_type
    return any(isinstance(type, _UNRANKED) for type in (*types.inputs, *types.outputs))


def _infer_in(function: FuncOp) -> None:
    body = function.body.block
    for argument in body.args:
        if isinstance(argument.type, _UNRANKED):
            _rank_argument(function, argument.index)
    for op in list(function.walk()):
        if isinstance(op, _CASTS) and is_shaped(op.source.type):
            if isinstance(op.result.type, _UNRANKED):
                _forward(op.result, op.source)
        elif isinstance(op, memref.RankOp) and is_shaped(type := op.operands[0].type):
            replace(op, [Rewriter.ahead_of(op).index(len(shape_of(type)))])
    erase_dead(body)
    assert body.last_op is not None
    function.function_type = FunctionType.from_lists(body.arg_types, body.last_op.operand_types)


def _forward(unranked: SSAValue, ranked: SSAValue) -> None:
    """Gives the ranked value to each user that can take it."""
    for use in list(unranked.uses):
        user = use.operation
        if isinstance(user, (*_CASTS, *_RANKED_USERS, memref.RankOp, ReturnOp)):
            user.operands[use.index] = ranked
            _check_agreement(user)
            if isinstance(user, _CASTS) and user.result.type == ranked.type:
                replace(user, [ranked])


def _check_agreement(op: Operation) -> None:
    types = [type for type in (*op.operand_types, *op.result_types) if is_shaped(type)]
    if isinstance(op, (*_CASTS, memref.CopyOp)) and len(types) == 2:
        first, second = types
        same_elements = scalar_type(first) == scalar_type(second)
        if not (same_elements and shapes_agree(shape_of(first), shape_of(second))):
            raise error_at(op, f"{op.name}: this value is a {first}, which cannot be a {second}")


def _rank_argument(function: FuncOp, number: int) -> None:
    argument = function.args[number]
    unranked, name = argument.type, argument.name_hint
    assert isinstance(unranked, _UNRANKED)
    users = [use.operation for use in argument.uses]
    stated = [
        shape_of(type)
        for user in users
        if isinstance(user, (*_CASTS, memref.CopyOp))
        for type in (*user.operand_types, *user.result_types)
        if is_shaped(type)
    ]
    if len(set(map(len, stated))) == 1:
        shape = [
            DYNAMIC_INDEX if len({*n}) > 1 or n[0] is None else n[0]
            for n in zip(*stated, strict=True)
        ]
    elif not stated and all(isinstance(user, _POINTER_USERS) for user in users):
        shape = [DYNAMIC_INDEX]
        dictionaries = list(function.arg_attrs or [DictionaryAttr({})] * len(function.args))
        dictionaries[number] = DictionaryAttr({**dictionaries[number].data, ANY_RANK: UnitAttr()})
        function.arg_attrs = ArrayAttr(dictionaries)
    else:
        return
    ranked: Attribute = TensorType(unranked.element_type, shape)
    if isinstance(unranked, UnrankedMemRefType):
        ranked = MemRefType(unranked.element_type, shape, memory_space=unranked.memory_space)
    uses = list(argument.uses)
    retyped = StockRewriter.replace_value_with_new_type(argument, ranked)
    name_argument(retyped, name)
    builder = Rewriter(function.body.block)
    builder.before, builder.location = function.body.block.first_op, function.location
    cast = memref.CastOp if isinstance(ranked, MemRefType) else tensor.CastOp
    as_before = builder.add(cast(retyped, unranked))
    for use in uses:
        use.operation.operands[use.index] = as_before
