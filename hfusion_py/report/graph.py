"""The program's data flow, recovered from its kernels, with a node for each op of the source."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from xdsl.ir import Attribute, Operation, SSAValue

from hfusion_py.analysis.combiners import combiner_of
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.upstream import linalg
from hfusion_py.dialect.upstream.func import FuncOp, ReturnOp
from hfusion_py.errors import Location
from hfusion_py.report.traffic import touches_data

_TRANSPARENT = (vec.ConstantOp, vec.LoadOp, vec.BroadcastOp, vec.ReinterpretOp)


@dataclass(eq=False)
class Node:
    label: str
    detail: str
    kernel: int | None = None
    """Its kernel's place among the launches. None for arguments, results and host ops."""
    inputs: list[Node] = field(default_factory=list)
    """The nodes that it reads, all of which come earlier in the graph."""


class SourceOps:
    """Labels lowered ops by their source op, which they identify by sharing its location object."""

    def __init__(self, function: FuncOp) -> None:
        self._ops: dict[int, tuple[Attribute, str]] = {
            id(op.location): (op.location, _label(op))
            for op in function.body.block.ops
            if touches_data(op)
        }

    def label(self, op: Operation) -> str:
        return self._ops[id(op.location)][1] if id(op.location) in self._ops else _label(op)


def _label(op: Operation) -> str:
    if isinstance(op, linalg.ReduceOp):
        return f"reduce {combiner_of(op)}"
    function = op.properties.get("fun") or op.properties.get("compare_fn")
    word = getattr(function, "data", None)
    return word if isinstance(word, str) else op.name.partition(".")[2]


def make_graph(
    entry: FuncOp, kernels: Mapping[vec.LaunchOp, vec.KernelOp], source: SourceOps
) -> list[Node]:
    graph = _Graph(source)
    for argument in entry.args:
        name = f"%{argument.name_hint or f'arg{argument.index}'}"
        graph.makers[argument] = [graph.add(Node(name, str(argument.type)), [])]
    launches = 0
    for op in entry.body.block.ops:
        if isinstance(op, vec.LaunchOp):
            if op in kernels:
                graph.launch(op, kernels[op], launches)
                launches += 1
        elif isinstance(op, ReturnOp):
            memrefs = [argument for argument in entry.args if argument.type.name == "memref"]
            for number, value in enumerate([*op.operands, *memrefs]):
                if number < len(op.operands) or value in graph.written:
                    graph.add(Node(f"out{number}", str(value.type)), graph.sources([value]))
        elif touches_data(op):
            node = graph.add(Node(op.name, "on the host"), graph.sources(op.operands))
            graph.makers.update({result: [node] for result in op.results})
        elif not isinstance(op, vec.AllocOp) and op.name.partition(".")[2] != "dim":
            graph.makers.update({result: graph.sources(op.operands) for result in op.results})
    used = {source for node in graph.order for source in node.inputs}
    return [node for node in graph.order if node.inputs or node in used]


class _Graph:
    def __init__(self, source: SourceOps) -> None:
        self.source = source
        self.order: dict[Node, int] = {}
        self.makers: dict[SSAValue, list[Node]] = {}
        self.written: set[SSAValue] = set()

    def add(self, node: Node, inputs: list[Node]) -> Node:
        place = self.order.setdefault(node, len(self.order))
        earlier = [other for other in inputs if self.order[other] < place]
        node.inputs = list(dict.fromkeys([*node.inputs, *earlier]))
        return node

    def sources(self, values: Iterable[SSAValue]) -> list[Node]:
        return list(dict.fromkeys(node for value in values for node in self.makers.get(value, ())))

    def launch(self, launch: vec.LaunchOp, kernel: vec.KernelOp, number: int) -> None:
        passed: dict[SSAValue, SSAValue] = dict(
            zip(kernel.body.block.args, launch.arguments, strict=True)
        )
        self.makers.update({arg: self.sources([passed[arg]]) for arg in kernel.data_args})
        nodes: dict[int, Node] = {}

        def node_of(op: Operation, inputs: list[Node]) -> Node:
            new = Node(self.source.label(op), _line(location_of(op)), number)
            return self.add(nodes.setdefault(id(op.location), new), inputs)

        for op in kernel.body_ops():
            inputs = self.sources(op.operands)
            if isinstance(op, vec.WriteOp):
                buffer, stored = passed[op.buffer], self.sources([op.value])
                if op.combiner or not stored or any(node.kernel != number for node in stored):
                    stored = [node_of(op, stored)]
                if buffer not in self.written:
                    self.makers[buffer] = []
                self.written.add(buffer)
                self.makers[buffer] += stored
            elif isinstance(op, vec.YieldOp) and (sweep := op.parent_op()):
                for result, value in zip(sweep.results, op.operands, strict=True):
                    self.makers[result] = self.sources([value])
            elif isinstance(op, vec.TileOp):
                made = inputs if isinstance(op, _TRANSPARENT) else [node_of(op, inputs)]
                self.makers[op.results[0]] = made


def _line(location: Location | None) -> str:
    return f"line {location.line}" if location else ""
