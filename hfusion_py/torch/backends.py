"""The backends for `torch.compile`: AOTAutograd gives ATen graphs, and a runner their regions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import list_mode_options
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from hfusion_py import api
from hfusion_py.backends.registry import backend_for, check_backend
from hfusion_py.dialect.asm import adopt
from hfusion_py.dialect.hfusion.indexing import AlongAxisOp
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.upstream.cf import AssertOp
from hfusion_py.errors import HFusionError, did_you_mean, warn_at
from hfusion_py.runtime.program import Program
from hfusion_py.torch.arguments import Origin, arrange, origins_of
from hfusion_py.torch.calls import operator_call, program_call
from hfusion_py.torch.copies import drop_idle_dropouts
from hfusion_py.torch.decompositions import decompositions
from hfusion_py.torch.graphs import compile_graph
from hfusion_py.torch.guards import Assumptions
from hfusion_py.torch.regions import Region
from hfusion_py.torch.threads import torchs_threads

_OPTIONS = {"backend": "auto", "target": None, "fast_math": False}

_programs: WeakValueDictionary[object, Program] = WeakValueDictionary()


def through_aot(
    compiler: Callable[..., Any], module: Any, inputs: Any, for_cpu: bool = False
) -> Any:
    """Compiles dynamo's graph. `compiler` is given the kind of each ATen graph, and the graph.

    A call that breaks AOTAutograd's assumptions runs dynamo's graph as it is.
    """
    assumed: list[Assumptions] = []

    def forward(kind: str, graph: Any, _: Any) -> Any:
        assumed.append(Assumptions.of(module, graph, inputs))
        return make_boxed_func(graph) if assumed[0].are_merged else compiler(kind, graph)

    drop_idle_dropouts(module)
    trace = aot_autograd(
        inference_compiler=partial(forward, "inference"),
        fw_compiler=partial(forward, "forward"),
        bw_compiler=lambda graph, _: compiler("backward", graph),
        decompositions=decompositions(for_cpu),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    try:
        compiled = trace(module, inputs)
    except GuardOnDataDependentSymNode:  # Dynamo's own trace had other decompositions.
        warn_at(None, "a graph stays with torch: it branches on a size that depends on data")
        return module.forward
    return assumed[0].guard(compiled, module, inputs)


def run_program(region: Region, **options: Any) -> Callable[..., Any]:
    """Equal regions share a program, unless a bad index would be reported at the wrong line."""
    checks = tuple(
        location_of(op) for op in region.module.walk() if isinstance(op, AlongAxisOp | AssertOp)
    )
    threads = torch.get_num_threads()
    key = region.key, checks, threads, *options.items()
    program = _programs.get(key)
    if program is None:
        is_native = backend_for(options["backend"], options.get("target")).name == "native"
        lent = torchs_threads() if is_native else None
        module = adopt(region.module)
        program = _programs[key] = api.compile_own(module, threads=threads, lent=lent, **options)
    return program_call(region, program)


def backend(
    module: Any, inputs: Any, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """What `backend="hfusion"` names. The options are `backend`, `target` and `fast_math`.

    Any of torch's modes is accepted. They tune inductor, and change nothing here.
    """
    if mode is not None and mode not in (modes := list_mode_options()):
        hint = did_you_mean(mode, modes) or f"the modes are {', '.join(modes)}"
        raise HFusionError(f"there is no mode '{mode}'", hint=hint)
    chosen: dict[str, Any] = {**_OPTIONS, **(options or {})}
    for name in chosen.keys() - _OPTIONS.keys():
        hint = did_you_mean(name, _OPTIONS) or f"the options are {', '.join(_OPTIONS)}"
        raise HFusionError(f"there is no option '{name}'", hint=hint)
    check_backend(chosen["backend"])
    target = backend_for(chosen["backend"], chosen["target"]).target(chosen["target"])
    runner, for_cpu = partial(run_program, **chosen), target.name == "cpu"
    return through_aot(
        lambda _, graph: compile_graph(graph, runner, {"cpu"}, for_cpu), module, inputs, for_cpu
    )


def operator_backend(operators: Mapping[str, Callable[..., Any]], device: str) -> Any:
    """The backend of a written extension. `operators` are torch's, by the keys of their regions."""

    def run_operator(origins: list[Origin], region: Region) -> Callable[..., Any]:
        order = arrange(region, origins)
        if region.key not in operators:
            hint = "capture the model on this device, with these shapes and dtypes"
            place = location_of(region.module)
            raise HFusionError("the extension has no operator for it", place, hint)
        operator = operators[region.key]
        return operator_call(region, lambda *args: operator(*(args[n] for n in order)))

    def compiler(module: Any, inputs: Any) -> Any:
        runner = partial(run_operator, origins_of(module))
        return through_aot(lambda _, graph: compile_graph(graph, runner, {device}), module, inputs)

    return compiler
