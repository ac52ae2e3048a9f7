"""`vec-programs-to-ascend`: writes a program out as one kernel, which is what a core runs of it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

from xdsl.dialects.builtin import IntAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import GRID_ARGUMENTS, PROGRAM, is_kernel, root_of
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.dialect import ascend, tile, vec
from hfusion_py.dialect.ascend import Condition, imperative
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.dispatch import look_up
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import INDEX, element_of, is_memref, is_shaped
from hfusion_py.dialect.upstream import arith, cf, memref, scf, tensor
from hfusion_py.dialect.upstream.arith_casts import IndexCastOp
from hfusion_py.dialect.upstream.func import FuncOp, ReturnOp
from hfusion_py.lowering.ascend.base import AscendPass
from hfusion_py.lowering.ascend.convert.builder import scalar_type as register_type
from hfusion_py.lowering.ascend.convert.kernel import ToAscendPass, checksum
from hfusion_py.lowering.ascend.programs.accesses import Accesses, outside
from hfusion_py.lowering.ascend.programs.arrays import Arrays, Group, is_loop
from hfusion_py.lowering.ascend.programs.atomics import ONE_CORE
from hfusion_py.lowering.ascend.programs.boxes import folded, static_shape
from hfusion_py.lowering.ascend.programs.builder import (
    ARENA,
    ProgramBuilder,
    array_type,
    local_name,
)
from hfusion_py.lowering.ascend.programs.host import Host
from hfusion_py.lowering.ascend.programs.kernels import LocalKernel
from hfusion_py.lowering.ascend.programs.memory import plan_memory
from hfusion_py.lowering.ascend.programs.scalars import is_scalar_work
from hfusion_py.lowering.ascend.slots import TEMP_BUFFER
from hfusion_py.lowering.builder import constant_of
from hfusion_py.numerics.counts import ceil_div
from hfusion_py.numerics.elements import I1, I32, I64
from hfusion_py.passes.modules import detach, functions_of, symbol_names
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import REPEAT_BYTES
from hfusion_py.targets.instructions import C_TYPES, Feature, type_hint

_CALL_CYCLES, _USUAL_STEPS = 22, 4


@dataclass(frozen=True)
class ProgramsToAscendPass(AscendPass):
    """Write each function with loops or views out as one `ascend.kernel`.

    The kernel's tiles are the programs of the grid. Loads and stores take turns in two queues, so
    the DMA runs ahead of the vector unit, from one program or step of a loop to the next.

        scf.for %i = ... {                      ascend.for(...) with(%i) {
          %x = tile.load %view padded %zero       %0 = ascend.alloc(%inQueue)
          %y = vec.alloc [1024]            ==>    ascend.load_box(%xPointer, %xLocal, ...)
          vec.launch @f_0(%x, %y)                 ...
          tile.store %y into %out                 ascend.compute space [1, 1024] { ascend.call ... }
        }                                         ascend.store_box(%outPointer, %yLocal, ...)

    The function keeps its arguments, and only launches that kernel. Its local `vec` kernels go, and
    an empty one stands in for the whole.
    """

    name = "vec-programs-to-ascend"
    NEEDS = (ToAscendPass,)

    def applies_to(self, module: ModuleOp) -> bool:
        return any(PROGRAM in function.attributes for function in functions_of(module))

    def run_for(self, module: ModuleOp, target: AscendTarget) -> None:
        for function in [one for one in functions_of(module) if PROGRAM in one.attributes]:
            name = f"{function.sym_name.data}_program"
            while name in symbol_names(module):
                name += "_"
            host, old = Host(function, name), function.body.block
            converter = _Converter(function, host, vec.kernels_of(module), target)
            converter.run()
            for local in converter.locals:
                detach(local.kernel)
            function.body.detach_block(old)
            function.body.add_block(host.block)
            for mark in PROGRAM, ONE_CORE:
                function.attributes.pop(mark, None)
            device = ascend.DeviceOp(function=function.sym_name.data, source=checksum([host.stub]))
            launch, run = ascend.LaunchOp(), ascend.RunOp(kernel=name, launch=0)
            device.location = launch.location = run.location = function.location
            launch.body.block.add_op(run)
            device.body.block.add_ops([host.kernel, launch])
            module.body.block.insert_ops_before([host.stub, device], function)


class _Converter(Accesses):
    def __init__(
        self, function: FuncOp, host: Host, kernels: dict[str, vec.KernelOp], target: AscendTarget
    ) -> None:
        self.target, arrays = target, Arrays(function, kernels)
        for op in arrays.start:
            self._check(op)
        launches = (op for op in arrays.start if isinstance(op, vec.LaunchOp))
        self.locals = [
            LocalKernel(op, kernels[op.kernel_names[0]], arrays.of, target) for op in launches
        ]
        stores = [(one, op, one.passed[op.buffer]) for one in self.locals for op in one.stores]
        counts = Counter(value for *_, value in stores)
        for local, op, value in stores:
            local.sole.update([op] * (counts[value] == 1))
        builder = ProgramBuilder(host.kernel, host.stub, target)
        super().__init__(
            function, host, builder, arrays, plan_memory(function, arrays, self.locals, target)
        )
        self.held: dict[Operation, SSAValue] = {}
        """For each group, by its last transfer, the queue's buffer."""

    def _check(self, op: Operation) -> None:
        if look_up(_RULES, op) is None:
            hint = "the CPU backends run it"
            raise error_at(op, f"Ascend cannot run this '{op.name}' in a function with loops", hint)
        for element in map(element_of, (*op.operand_types, *op.result_types)):
            lacks = element.name == "bf16" and Feature.BF16 not in self.target.features
            if lacks or element.name not in C_TYPES:
                message = f"{self.target.name} cannot compute with {element}"
                raise error_at(op, message, "use f32 or f16" if lacks else type_hint(element))
        passed = op.operands if op.dialect_name() == "scf" else ()
        if any(is_memref(value.type) and root_of(value) is not value for value in passed):
            raise error_at(op, "on Ascend, a loop or a branch can pass on a buffer, but not a view")

    def run(self) -> None:
        builder, host = self.builder, self.host
        weight = ceil_div(self._cycles(), self.target.start_cycles)
        sizes: dict[str, Any] = dict.fromkeys(("rows", "alignment", "row_alignment", "phases"), 1)
        sizes |= dict.fromkeys(("elements", "columns", "least_elements"), weight)
        tiling = builder.add(ascend.TilingOp(depth=1 + bool(self.plan.queues), **sizes))
        self._reserve()
        with builder.inside(self.loop):
            builder.reserved["tmpLocal"] = self._temp()
            programs = self._number_programs()
            for argument in self.function.args:
                if argument in self.arrays.of:
                    self._load_whole(argument, host.arguments[argument], self.function)
            self._block(self.function.body.block)
        for op, table in self.tables.items():
            if not tile.is_speculative(op):
                builder.location = op.location
                builder.add(imperative.CheckLookupsOp(table, self._temp(), message=outside(op)))
        if self.most_cores:
            tiling.properties["most_cores"] = IntAttr(self.most_cores)
        erase_dead(host.kernel.body.block)
        host.location = self.function.location
        host.launch(programs, weight)
        host.insert(ReturnOp(*self.results))

    def _cycles(self) -> int:
        """Roughly what one program takes. It decides only how many cores are worth starting."""
        total = _CALL_CYCLES
        for local in self.locals:
            repeats = ceil_div(4 * prod(local.sizes), REPEAT_BYTES)
            around = [
                op for op in self.arrays.start if is_loop(op) and op.is_ancestor(local.launch)
            ]
            total += len(local.ops) * (_CALL_CYCLES + repeats) * _USUAL_STEPS ** min(len(around), 2)
        return total

    def _temp(self) -> SSAValue:
        view = ascend.ViewOp(self.builder.reserved[TEMP_BUFFER], result=ascend.BYTES)
        return self.builder.value(view, "tmpLocal")

    def _reserve(self) -> None:
        builder, plan = self.builder, self.plan
        for role, (size, buffers) in plan.queues.items():
            queue = ascend.QueueOp(
                result=ascend.QueueType(), role=role, bytes=size, buffers=buffers
            )
            builder.reserved[role] = builder.value(queue, f"{role}Queue")
        for name, size in (ARENA, plan.arena), (TEMP_BUFFER, plan.temp):
            if size:
                buffer = ascend.BufferOp(result=ascend.BufferType(), bytes=size)
                builder.reserved[name] = builder.value(buffer, name)
        for op, size in plan.tables.items():
            lanes = self.arrays.of[op.result].length
            table = imperative.LookupsOp(result=ascend.TableType(), bytes=size, lanes=lanes)
            self.tables[op] = builder.value(table, f"table{len(self.tables)}Lookups")

    def _number_programs(self) -> Mixed:
        """Finds the program's id, with z fastest, and gives the number of programs."""
        if not is_kernel(self.function):
            return 1
        host, emit, grid = self.host, self.emit, self.function.args[-GRID_ARGUMENTS:]
        rest = self.builder.position(vec.View(0, (1, 0)), I64)
        for size, id in reversed(list(zip(grid[:3], grid[3:], strict=True))):
            count = self.wide(size)
            own = rest if size is grid[0] else emit.apply("mod", rest, count)
            self.scalars[id], rest = emit.convert(own, I32), emit.apply("div", rest, count)
        return host.product([host.add(IndexCastOp(host.arguments[n], INDEX)) for n in grid[:3]])

    # Queues.

    def _block(self, block: Block) -> None:
        builder = self.builder
        self.views = self.views.new_child()
        for op in block.ops:
            builder.location = op.location
            groups = self.plan.groups
            for group in (group for group in groups if group.start is op):
                self._take(group, ascend.AllocOp)
            for group in (x for x in groups if x.last_transfer is op and x.role is vec.Role.OUT):
                self._hand_over(group)
            rule = look_up(_RULES, op)
            assert rule is not None
            rule(self, op)
            builder.location = op.location
            for group in (x for x in groups if x.last_transfer is op and x.role is vec.Role.IN):
                self._hand_over(group)
            for group in (group for group in groups if group.end is op):
                builder.add(ascend.FreeOp(self.held.pop(group.last_transfer)))
        self.views = self.views.parents

    def _take(self, group: Group, verb: type[ascend.TakeOp]) -> None:
        queue, (first, *others) = self.builder.reserved[group.role], group.arrays
        type, name = (ascend.BYTES, "tiles") if others else (array_type(first.element), first.name)
        buffer = self.builder.value(verb(queue, result=type), local_name(name))
        self.held[group.last_transfer] = self.views[first] = buffer
        for array, offset in zip(
            group.arrays * bool(others), group.offsets(self.plan.sizes), strict=False
        ):
            self._view(array, buffer, offset)

    def _hand_over(self, group: Group) -> None:
        self.builder.add(ascend.EnqueueOp(self.held[group.last_transfer]))
        self._take(group, ascend.DequeueOp)

    # Scalars and kernels.

    def constant(self, op: arith.ConstantOp) -> None:
        (value,) = op.results
        if not is_shaped(value.type):
            self.scalars[value] = self.builder.constant(op.array, element_of(value.type))
        elif op.array.ndim:
            self._load_whole(value, self.host.insert(op.clone()).results[0], op)
        else:
            self._whole("fill", value, self.builder.constant(op.array, element_of(value.type)))

    def empty(self, op: tensor.EmptyOp) -> None:
        self._whole("fill", op.result, self.emit.constant(0, element_of(op.result.type)))

    def elementwise(self, op: ElementwiseOp) -> None:
        if any(map(is_shaped, op.operand_types)) or not is_scalar_work(op):
            raise error_at(op, f"Ascend's scalar unit cannot do this '{op.name}'")
        self.scalars[op.results[0]] = op.expand(self.emit, list(map(self.scalar, op.ins)))

    def dim(self, op: memref.DimOp) -> None:
        host, axis = self.host, folded(op.index)
        assert isinstance(axis, int)
        if op.source in host.arguments:
            size = self.host.passed(host.index(host.sizes(host.arguments[op.source])[axis]))
        elif isinstance(view := op.source.owner, memref.ReinterpretCastOp):
            size = self.scalar(view.sizes[axis])
        else:
            size = self.scalar(static_shape(op.source, op)[axis])
        self.scalars[op.result] = size

    def check(self, op: vec.CheckOp) -> None:
        emit, (first, *rest) = self.emit, map(self.scalar, op.indices)
        zero = self.scalar(0)
        holds = emit.apply("vge", first, zero)
        if op.relation.data == "equal":
            holds = emit.apply("veq", first, *rest)
        elif op.relation.data == "inside":
            size, stride, extent = rest
            steps = emit.apply("sub", size, self.scalar(1))
            last = emit.apply("add", first, emit.apply("mul", steps, stride))
            holds = emit.apply("vand", *(emit.apply("vult", x, extent) for x in (first, last)))
            holds = emit.apply("vand", holds, emit.apply("vge", steps, zero))
            holds = emit.apply("vor", holds, emit.apply("veq", size, zero))
        self._require(holds, op.message.data)

    def extract(self, op: tensor.ExtractOp) -> None:
        emit, offset = self.emit, self.scalar(0)
        for index, size in zip(op.indices, static_shape(op.source, op), strict=True):
            index, extent = self.scalar(index), self.scalar(size)
            self._require(
                emit.apply("vult", index, extent), "an index is out of bounds", index, extent
            )
            offset = emit.apply("add", emit.apply("mul", offset, extent), index)
        type = register_type(element_of(op.result.type))
        element = imperative.ElementOp(self.array(op.source), offset, result=type)
        self.scalars[op.result] = self.builder.value(element)

    def launch(self, op: vec.LaunchOp) -> None:
        def given(value: SSAValue) -> SSAValue:
            return self.array(value) if is_shaped(value.type) else self.scalar(value)

        self.builder.compute(self.plan.layouts[op], self.plan.offsets[op], given)

    # Control flow.

    def count(self, op: scf.ForOp) -> None:
        emit, block = self.emit, op.body.block
        (counter, *carried), bounds = block.args, [*map(self.wide, (op.lb, op.ub, op.step))]
        if (step := constant_of(bounds[2])) is None or step <= 0:
            tests = emit.apply("vgt", bounds[2], self.scalar(0)), emit.apply("vge", *bounds[:2])
            self._require(emit.apply("vor", *tests), "the step must be positive", bounds[2])
        variables = self._variables(carried)
        self._assign(carried, variables, op.iter_args)
        with self._inside(loop := imperative.ForOp(*bounds, arguments=[bounds[0].type])):
            self.scalars[counter] = self.emit.convert(
                loop.body.block.args[0], element_of(counter.type)
            )
            self._read(carried, variables)
            self._block(block)
            self._assign(carried, variables, yielded_by(block))
        self._read(op.results, variables)

    def branch(self, op: scf.IfOp) -> None:
        variables, condition = self._variables(op.results), self.scalar(op.cond)
        otherwise = self.emit.apply("vxor", condition, self.emit.constant(1, I1))
        for test, region in (condition, op.true_region), (otherwise, op.false_region):
            for block in region.blocks:
                with self._inside(ascend.IfOp(test, condition=Condition.TRUE)):
                    self._block(block)
                    self._assign(op.results, variables, yielded_by(block))
        self._read(op.results, variables)

    def repeat(self, op: scf.WhileOp) -> None:
        before, after = op.before_region.block, op.after_region.block
        entering, leaving = self._variables(before.args), self._variables(op.results)
        self._assign(before.args, entering, op.arguments)
        with self._inside(imperative.LoopOp()):
            self._read(before.args, entering)
            self._block(before)
            goes_on, *passed = yielded_by(before)
            self._assign(op.results, leaving, passed)
            self.builder.add(imperative.ContinueIfOp(self.scalar(goes_on)))
            self._read(after.args, leaving)
            self._block(after)
            self._assign(before.args, entering, yielded_by(after))
        self._read(op.results, leaving)


def _nothing(converter: _Converter, op: Operation) -> None:
    pass


_RULES: dict[type[Operation], Callable[[_Converter, Any], None]] = {
    arith.ConstantOp: _Converter.constant,
    ElementwiseOp: _Converter.elementwise,
    cf.AssertOp: lambda self, op: self._require(self.scalar(op.condition), op.msg.data),
    memref.AddressOp: _Converter.address,
    memref.DimOp: _Converter.dim,
    scf.ForOp: _Converter.count,
    scf.IfOp: _Converter.branch,
    scf.WhileOp: _Converter.repeat,
    tensor.DimOp: _Converter.dim,
    tensor.EmptyOp: _Converter.empty,
    tensor.ExtractOp: _Converter.extract,
    tile.AccessOp: _Converter.access,
    vec.CheckOp: _Converter.check,
    vec.LaunchOp: _Converter.launch,
    ReturnOp: _Converter.finish,
    **dict.fromkeys((memref.AllocOp, memref.DeallocOp, memref.ReinterpretCastOp), _nothing),
    **dict.fromkeys((scf.YieldOp, scf.ConditionOp, tile.LeadingOp, vec.AllocOp), _nothing),
}
