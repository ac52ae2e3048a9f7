"""From examples to a signature and variants. An example that a variant already takes is skipped."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from hfusion_py.backends.ascendc.expressions import evaluate
from hfusion_py.backends.ascendc.signature import (
    REQUIRED,
    Parameter,
    Signature,
    Variant,
    identifier,
)
from hfusion_py.errors import HFusionError
from hfusion_py.torch.export.functions import Exported
from hfusion_py.torch.export.numbers import value_of
from hfusion_py.torch.export.results import Results
from hfusion_py.torch.export.signatures import bound, parameters_of, plain, typed
from hfusion_py.torch.export.tracing import Arguments, Trace, Traced, leaves, replaced, trace
from hfusion_py.torch.export.variants import Function, live_nodes, translate
from hfusion_py.torch.nodes import example_of
from hfusion_py.torch.symbols import exact


class Covering(NamedTuple):
    signature: Signature
    variants: list[Variant]
    results: Results
    traces: list[Trace]


def cover(
    exported: Exported, examples: Any, name: str | None, progress: Callable[[int, int], None]
) -> Covering:
    calls = bound(exported.signature, examples, exported.place)
    parameters = parameters_of(exported.signature, calls, exported.place)
    calls = [
        {one.name: typed(call[one.name], one.type) for one in parameters} | exported.tensors()
        for call in calls
    ]
    name = identifier(exported.name.replace("<lambda>", "function")) if name is None else name
    functions = _functions(exported, calls, progress)
    traces = [function.trace for function in functions]
    used = {text for one in traces for text in _inputs_used(one)}
    unused = exported.state.keys() - used
    # In a schema, only a keyword can follow an argument with a default.
    is_keyword = any(one.default is not REQUIRED or one.keyword_only for one in parameters)
    parameters += [
        Parameter(x, "Tensor", REQUIRED, is_keyword) for x in exported.state if x in used
    ]
    if any(one.needs_dense for one in traces):
        parameters = [one._replace(dense="Tensor" in one.type) for one in parameters]
    results = Results.of(traces, [one.name for one in parameters], exported)
    if not results.results and not any(one.written for one in traces):
        raise HFusionError("the function neither returns a tensor nor writes one", exported.place)
    variants = [_variant(function, parameters, results, unused) for function in functions]
    signature = Signature(name, parameters, results.results, [*results.passed.items()])
    return Covering(signature, variants, results, traces)


def _functions(
    exported: Exported, calls: Sequence[Arguments], progress: Callable[[int, int], None]
) -> list[Function]:
    """Each trace is translated at once, since a rule may add to its guard."""
    traced, found = Traced(exported.run, exported.place, exported.scope), list[Function]()

    def add(call: Arguments) -> None:
        takers = [function for function in found if _takes(function, call)]
        if all(any(evaluate(text, call) for text in one.trace.numbers.quicker) for one in takers):
            new = trace(traced, call)
            found.append(translate(new, (), new.results))
            if new.numbers.has_speculated and not takers:
                new = trace(traced._replace(speculates=False), call)
                found.append(translate(new, (), new.results))

    # A trace of ordinary sizes often takes those of 0 and 1 too, but the reverse is less sure.
    for number, call in enumerate(sorted(calls, key=_edge_count)):
        progress(number, len(calls))
        add(call)
    for call in [call for function in found for call in _of_one_block(function.trace)]:
        with suppress(HFusionError):  # The function need not take a call that we made up.
            add(call)
    return sorted(found, key=lambda function: not function.trace.numbers.has_speculated)


def _of_one_block(found: Trace) -> Iterator[Arguments]:
    """The example, cut down so that a loop over blocks goes round once.

    Only where the function works out a block's size from the sizes, as it does to bound its memory.
    Its author then expects smaller calls to work, but a variant has a fixed number of blocks.
    """
    for stop, step in found.numbers.blocks:
        total, block = exact(stop), exact(step)
        if isinstance(block, int) or block.free_symbols <= found.numbers.attributes:
            continue

        def cut(text: str, value: Any, total: Any = total, step: Any = step) -> Any:
            if not torch.is_tensor(value):
                return value
            sizes = example_of(found.inputs[text]).shape
            shape = [value_of(step if exact(size) == total else size) for size in sizes]
            return torch.empty(shape, dtype=value.dtype, device="meta")

        call = replaced(found.example, cut)
        if evaluate(f"{found.numbers.text(stop)} <= {found.numbers.text(step)}", call):
            yield call


def _variant(
    function: Function, parameters: Sequence[Parameter], results: Results, unused: Collection[str]
) -> Variant:
    found = function.trace
    kept, lengths = results.select(found)
    if unused or kept != found.results:
        function = translate(found, unused, kept)
    values = {one.name: plain(found.example[one.name], one.type) for one in parameters}
    example = tree_map_only(torch.Tensor, lambda tensor: tuple(tensor.shape), values)
    guard = _guard(function, parameters)
    return Variant(function.module, function.arguments, guard, lengths, example, function.unsigned)


def _edge_count(call: Arguments) -> int:
    shapes = (value.shape for _, value in leaves(call) if torch.is_tensor(value))
    return sum(size < 2 for shape in shapes for size in shape)


def _kinds(call: Arguments) -> Iterator[object]:
    """What no trace is symbolic in."""
    yield [len(value) if isinstance(value, list | tuple) else None for value in call.values()]
    for _, value in leaves(call):
        if torch.is_tensor(value):
            yield value.dtype, value.dim()
        else:
            yield type(value) if type(value) in (int, float) else value


def _takes(function: Function, call: Arguments) -> bool:
    found = function.trace
    if [*_kinds(call)] != [*_kinds(found.example)]:
        return False
    static = [
        f"{text}.shape[{axis}] == {size}"
        for text, node in found.inputs.items()
        for axis, size in enumerate(map(exact, example_of(node).shape))
        if isinstance(size, int)
    ]
    try:
        return all(evaluate(text, call) for text in (*static, *function.guard))
    except (ArithmeticError, ValueError):
        return False


def _inputs_used(found: Trace) -> Iterator[str]:
    """Those whose values or sizes matter."""
    live, guard = set(live_nodes(found)), " ".join(found.numbers.guard())
    numbers = [example_of(node) for node in live]
    sizes = [n for one in numbers for n in (one.shape if torch.is_tensor(one) else [one])]
    symbolic = (n for n in sizes if isinstance(n, torch.SymInt | torch.SymFloat))
    mentioned = guard + " ".join(map(found.numbers.text, symbolic))
    for text, node in found.inputs.items():
        if node in live or text in found.written or f"{text}.shape" in mentioned:
            yield text


def _guard(function: Function, parameters: Sequence[Parameter]) -> list[str]:
    """First what selects the variant, and then what the trace assumed of sizes and numbers."""
    selected, assumed = [], function.guard
    for name, type, *_ in parameters:
        value = plain(function.trace.example[name], type)
        if "Tensor" in type:
            selected += [f"len({name}) == 0"] * (isinstance(value, list) and not value)
        elif value is None:
            selected.append(f"{name} is None")
        elif isinstance(value, bool):
            selected.append(name if value else f"not {name}")
        elif type.startswith(("str", "bool")):
            selected.append(f"{name} == {value!r}")
        elif isinstance(value, list):
            items = [f"{name}[{place}] == {item!r}" for place, item in enumerate(value)]
            is_fixed = bool(items) and set(items) <= set(assumed)
            selected.append(f"{name} == {value!r}" if is_fixed else f"len({name}) == {len(value)}")
            assumed = [text for text in assumed if not (is_fixed and text in items)]
        elif type.endswith("?"):
            selected.append(f"{name} is not None")
    return selected + assumed
