"""Turns a region of several blocks into one block of structured control flow.

The blocks are laid out in reverse postorder, and a variable holds the number of the next one to
run. A block that may be skipped goes into an `scf.if`, and the blocks that a backward branch spans
go into one `scf.while`. This works for any graph, copies no block, and nests two deep at most.
A chain of `cf.br` leaves no control flow at all.

      cf.cond_br %c, ^bb1, ^bb2(%x : f32)        %next = arith.select %c, %c1, %c2 : index
    ^bb1:                                        %runs = arith.cmpi eq, %next, %c1 : index
      %n = arith.negf %x : f32                   %r:2 = scf.if %runs -> (index, f32) {
      cf.br ^bb2(%n : f32)                         %n = arith.negf %x : f32
    ^bb2(%y: f32):                                 scf.yield %c2, %n : index, f32
      return %y : f32                            } else { scf.yield %next, %x : index, f32 }
                                                 return %r#1 : f32
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from hfusion_py.dialect.cfg import reverse_postorder, successors
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.names import name_argument
from hfusion_py.dialect.types import INDEX, is_memref, is_shaped, scalar_type, shape_of
from hfusion_py.dialect.upstream import arith, cf, memref, scf, scope, tensor
from hfusion_py.dialect.upstream.func import FuncOp, ReturnOp
from hfusion_py.passes.rewrite import Rewriter, replace

_NEXT = "next"


def structure(function: FuncOp) -> None:
    """Inlines scopes and `scf.execute_region`, and leaves the function one block."""
    for op in list(function.walk(region_first=True)):
        if isinstance(op, scope.ScopeOp | scf.ExecuteRegionOp):
            replace(op, _Layout(op.regions[0], op.result_types).emit(Rewriter.ahead_of(op), []))
    if len(function.body.blocks) > 1:
        blocks, types = list(function.body.blocks), function.function_type
        builder = Rewriter(Block(arg_types=types.inputs.data))
        builder.location = function.location
        for old, new in zip(function.args, builder.block.args, strict=True):
            name_argument(new, old.name_hint)
        results = _Layout(function.body, types.outputs.data).emit(builder, builder.block.args)
        builder.insert(ReturnOp(*results))
        for block in blocks:
            function.body.detach_block(block).drop_all_references()
        function.body.add_block(builder.block)
    erase_dead(function.body.block)


class _Layout:
    def __init__(self, region: Region, result_types: Sequence[Attribute]) -> None:
        self._result_types = result_types
        self._blocks = reverse_postorder(region)
        self._numbers = {block: n for n, block in enumerate(self._blocks)}
        self._exit = len(self._blocks)
        self._state: dict[Any, SSAValue] = {}
        """The current value of each variable. The variables are `_NEXT`, the region's own values,
        and `(n, i)` for what was last passed as argument `i` of block `n`, or of the exit."""

    def emit(self, builder: Rewriter, arguments: Sequence[SSAValue]) -> list[SSAValue]:
        """Builds the structured form, and gives what the region returns."""
        self._state = {(0, i): value for i, value in enumerate(arguments)}
        targets = [self._targets(block) for block in self._blocks]
        furthest = [0, *accumulate(map(max, targets), max)]
        latches = {to: n for n, own in enumerate(targets) for to in own if to <= n}
        first = 0
        while first < self._exit:
            last = first
            if first in latches:
                inside = first
                while inside <= last:  # Loops that nest or overlap share one `scf.while`.
                    last, inside = max(last, latches.get(inside, 0)), inside + 1
                self._emit_loop(range(first, last + 1), builder)
            elif furthest[first] > first:
                self._emit_guarded(first, builder)
            else:
                self._emit_block(first, builder)
            first = last + 1
        return self._read(self._parameters(self._exit), builder)

    def _targets(self, block: Block) -> list[int]:
        return [self._numbers[target] for target in successors(block)] or [self._exit]

    def _parameters(self, n: int) -> dict[Any, Attribute]:
        types = self._result_types if n == self._exit else self._blocks[n].arg_types
        return {(n, i): type for i, type in enumerate(types)}

    def _assigned(self, n: int) -> dict[Any, Attribute]:
        """The variables that block `n` sets for other blocks, with their types."""
        block, variables = self._blocks[n], dict[Any, Attribute]({_NEXT: INDEX})
        for target in self._targets(block):
            variables |= self._parameters(target)
        for value in (*block.args, *(result for op in block.ops for result in op.results)):
            if not all(block.is_ancestor(use.operation) for use in value.uses):
                variables[value] = value.type
        return variables

    def _read(self, variables: dict[Any, Attribute], builder: Rewriter) -> list[SSAValue]:
        return [self._state.get(key) or _unset(type, builder) for key, type in variables.items()]

    def _emit_block(self, n: int, builder: Rewriter) -> None:
        block, state = self._blocks[n], self._state
        state.update(zip(block.args, self._read(self._parameters(n), builder), strict=True))
        *ops, end = block.ops
        for op in ops:
            builder.place(op.clone(state))
        builder.location, targets = end.location, self._targets(block)
        operands = [state.get(value, value) for value in end.operands]
        if not isinstance(end, cf.ConditionalBranchOp):
            state[_NEXT] = builder.index(targets[0])
            passed = [operands]
        else:
            condition, split = operands[0], 1 + len(end.then_arguments)
            state[_NEXT] = builder.add(arith.SelectOp(condition, *map(builder.index, targets)))
            passed = [operands[1:split], operands[split:]]
            if targets[0] == targets[1]:
                chosen = _choose(condition, lambda _: operands[1:split], passed[1], builder)
                passed = [list(chosen)] * 2
        for target, values in zip(targets, passed, strict=True):
            state.update(zip(self._parameters(target), values, strict=True))

    def _emit_guarded(self, n: int, builder: Rewriter) -> None:
        variables = self._assigned(n)

        def run(inner: Rewriter) -> list[SSAValue]:
            self._emit_block(n, inner)
            return self._read(variables, inner)

        is_next = builder.add(arith.CmpiOp(self._state[_NEXT], builder.index(n), "eq"))
        results = _choose(is_next, run, self._read(variables, builder), builder)
        self._state.update(zip(variables, results, strict=True))

    def _emit_loop(self, numbers: range, builder: Rewriter) -> None:
        variables = {key: type for n in numbers for key, type in self._assigned(n).items()}
        inits, types = self._read(variables, builder), list(variables.values())
        before, after = builder.nested(types), builder.nested(types)
        self._state.update(zip(variables, before.block.args, strict=True))
        for n in numbers:
            self._emit_guarded(n, before)
        again = before.add(arith.CmpiOp(self._state[_NEXT], before.index(numbers.stop), "slt"))
        before.insert(scf.ConditionOp.create(operands=[again, *self._read(variables, before)]))
        after.insert(scf.YieldOp(*after.block.args))
        regions = [Region(before.block), Region(after.block)]
        loop: Operation = scf.WhileOp.create(operands=inits, result_types=types, regions=regions)
        self._state.update(zip(variables, builder.insert(loop).results, strict=True))


def _choose(
    condition: SSAValue,
    then: Callable[[Rewriter], Sequence[SSAValue]],
    otherwise: Sequence[SSAValue],
    builder: Rewriter,
) -> Sequence[SSAValue]:
    taken, skipped = builder.nested(), builder.nested()
    taken.insert(scf.YieldOp(*then(taken)))
    skipped.insert(scf.YieldOp(*otherwise))
    types, regions = [v.type for v in otherwise], [Region(taken.block), Region(skipped.block)]
    choice = scf.IfOp.create(operands=[condition], result_types=types, regions=regions)
    return builder.insert(choice).results


def _unset(type: Attribute, builder: Rewriter) -> SSAValue:
    """A value for a variable that no block has set yet. Nothing reads its contents."""
    if not is_shaped(type):
        return builder.constant(0, type)
    sizes: list[Mixed] = [builder.index(0) if size is None else size for size in shape_of(type)]
    if is_memref(type):
        return builder.add(
            memref.CastOp(builder.add(memref.AllocOp(sizes, scalar_type(type))), type)
        )
    return builder.as_type(builder.add(tensor.EmptyOp(sizes, scalar_type(type))), type)
