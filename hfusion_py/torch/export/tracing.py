"""Traces one call of a function on fake tensors. Nothing is computed.

The function runs twice. First it has the example's own numbers, which finds its errors in eager's
words. Then it has symbols. Python code can tell the two apart, as by `type(k) is int`, so the
second run must take the first's steps. If it does not, it is repeated with fixed attributes.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx import Graph, Node
from torch.fx.experimental import _config
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves

from hfusion_py.errors import HFusionError, Location
from hfusion_py.torch.export.calls import Calls, describe, is_users, name_of
from hfusion_py.torch.export.numbers import Numbers, opaque_floats
from hfusion_py.torch.export.recorder import Recorder
from hfusion_py.torch.export.shadows import GraphBreak, shadowed

Arguments = Mapping[str, Any]
"""A call's values by parameter: tensors, numbers, strings, None, and lists of these."""


class Traced(NamedTuple):
    """What is to be traced."""

    run: Callable[[Arguments], Any]
    place: Location
    scope: dict[str, Any]
    """The function's globals."""
    speculates: bool = True
    """Whether the trace may fix a number whose value has quicker code."""


class Trace(NamedTuple):
    example: Arguments
    graph: Graph
    numbers: Numbers
    inputs: dict[str, Node]
    """The tensors, by expressions such as `x` and `xs[1]`."""
    written: dict[str, Node]
    """The new values of those that are updated in place."""
    results: list[Node]
    structure: TreeSpec
    returned: dict[int, str]
    """For each result that is a written input itself, that input."""
    needs_dense: bool
    """Whether the function would do something else on tensors that are not contiguous."""


class _Fakes(FakeTensorMode):  # type: ignore[misc]
    def __init__(self, numbers: Numbers | None = None) -> None:
        super().__init__(
            allow_non_fake_inputs=True, allow_fallback_kernels=False, shape_env=numbers
        )

    def dispatch(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """torch would really write a real tensor, if no other operand were fake."""
        given = dict(zip((one.name for one in op._schema.arguments), args, strict=False))
        for one in op._schema.arguments if op._schema.is_mutable else ():
            targets = tree_leaves((given | (kwargs or {})).get(one.name)) if one.is_write else ()
            if any(torch.is_tensor(x) and not isinstance(x, FakeTensor) for x in targets):
                raise HFusionError("the function writes a tensor that is not an argument")
        return super().dispatch(op, types, args, kwargs)


def leaves(arguments: Arguments) -> Iterator[tuple[str, Any]]:
    """Each value with its expression. A list gives its items."""
    for name, value in arguments.items():
        if isinstance(value, list | tuple):
            yield from ((f"{name}[{place}]", item) for place, item in enumerate(value))
        else:
            yield name, value


def replaced(arguments: Arguments, change: Callable[[str, Any], Any]) -> dict[str, Any]:
    items = iter([change(text, value) for text, value in leaves(arguments)])
    return {
        name: (list if isinstance(value, list) else tuple)(next(items) for _ in value)
        if isinstance(value, list | tuple)
        else next(items)
        for name, value in arguments.items()
    }


@torch.inference_mode(False)  # type: ignore[untyped-decorator]
@torch.compiler.set_stance("force_eager")  # type: ignore[untyped-decorator]
def trace(traced: Traced, example: Arguments) -> Trace:
    plain = _plain(traced, example, 1)
    scopes = [*filter(is_users, [traced.scope]), *plain.scopes.values()]
    # The second try is for `dtype=float`, where torch does not take the stand-in for `float`.
    for shadows, fixed in ((scopes, ()), ([], ()), (scopes, (int,)), ([], (int, float))):
        try:
            with shadowed(shadows):
                return _attempt(traced, example, plain, fixed)
        except GraphBreak:
            raise
        except HFusionError as error:
            failure = error
    raise failure


def _attempt(traced: Traced, example: Arguments, plain: Calls, fixed: tuple[type, ...]) -> Trace:
    """The function gets the attributes of the `fixed` types as plain numbers."""
    with _config.patch(backed_size_oblivious=True):
        found = _symbolic(traced, example, plain, fixed)
    if found.needs_dense:  # Only guards on sizes of 0 and 1 can tell which are views.
        return _symbolic(traced, example, plain, fixed)
    if plain.asks_for_layout and (found.written or _branches_on_layout(traced, example, plain)):
        return found._replace(needs_dense=True)
    return found


def _plain(traced: Traced, example: Arguments, stride: int) -> Calls:
    def fake(_: str, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        return torch.empty_strided(value.shape, _strides(value.shape, stride), dtype=value.dtype)

    calls = Calls(traced.place, is_symbolic=False)
    with _Fakes():
        _run(traced, calls, replaced(example, fake))
    return calls


def _strides(shape: Sequence[Any], innermost: int) -> list[Any]:
    return [math.prod(shape[axis + 1 :], start=innermost) for axis in range(len(shape))]


def _branches_on_layout(traced: Traced, example: Arguments, dense: Calls) -> bool:
    """A function that asks `is_contiguous()` mostly does so only to make a copy."""
    try:
        strided = _plain(traced, example, 2)
    except HFusionError:
        return True
    copies = torch.Tensor.contiguous, torch.Tensor.clone
    steps = [[one for one in run.steps if one.function not in copies] for run in (dense, strided)]
    return steps[0] != steps[1]


def _run(traced: Traced, calls: Calls, arguments: Arguments) -> Any:
    try:
        with torch.no_grad(), calls:
            result = traced.run(arguments)
        if calls.refusal:  # The function has caught it, and gone a way that eager would not.
            raise calls.refusal
        return result
    except Exception as error:
        raise calls.explained(error) from error


@contextmanager
def _functionalized() -> Iterator[None]:
    torch._enable_functionalization(reapply_views=True)
    try:
        yield
    finally:
        torch._disable_functionalization()


def _symbolic(traced: Traced, example: Arguments, plain: Calls, fixed: tuple[type, ...]) -> Trace:
    numbers, calls = Numbers(speculates=traced.speculates), Calls(traced.place, is_symbolic=True)
    recorder, inputs, given = Recorder(numbers, calls), dict[str, Node](), dict[str, Any]()

    def symbolic(text: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            shape = [numbers.size(f"{text}.shape[{n}]", size) for n, size in enumerate(value.shape)]
            fake = torch.empty_strided(shape, _strides(shape, 1), dtype=value.dtype)
            inputs[text] = recorder.add("placeholder", "tensor", fake)
            return given.setdefault(text, torch._to_functional_tensor(fake))
        if type(value) not in (int, float):
            return value
        number = (numbers.integer if type(value) is int else numbers.real)(text, value)
        return type(value)(number) if type(value) in fixed else number

    def final(value: Any) -> Node:
        if not isinstance(value, torch.Tensor):
            message = (
                f"the function returns {describe(value)}, and an operator returns only tensors"
            )
            raise HFusionError(message, traced.place)
        if torch._is_functional_tensor(value):
            torch._sync(value)
            value = torch._from_functional_tensor(value)
        return recorder.node_of(value)

    fakes = _Fakes(numbers)
    fakes.cache_enabled = False
    with opaque_floats(), fakes, enable_python_dispatcher():
        arguments = replaced(example, symbolic)
        with recorder:
            with _functionalized():
                result = _run(traced, calls, arguments)
            _require_same_steps(plain, calls)
            flat, structure = tree_flatten(() if result is None else result)
            results = [*map(final, flat)]
            written = {text: final(x) for text, x in given.items() if _is_written(text, x, traced)}
    same = {id(given[text]): text for text in written}
    returned = {place: same[id(one)] for place, one in enumerate(flat) if id(one) in same}
    return Trace(
        example,
        recorder.graph,
        numbers,
        inputs,
        written,
        results,
        structure,
        returned,
        calls.depends_on_copies(),
    )


def _is_written(text: str, tensor: Any, traced: Traced) -> bool:
    if torch._functionalize_has_metadata_mutation(tensor):
        raise HFusionError(f"the function changes the shape or strides of {text}", traced.place)
    torch._sync(tensor)
    return bool(torch._functionalize_has_data_mutation(tensor))


def _require_same_steps(plain: Calls, symbolic: Calls) -> None:
    for first, second in zip_longest(plain.steps, symbolic.steps):
        if first != second:
            place, function, _ = first or second
            message = f"{name_of(function)} is not called alike on two runs of one example"
            hint = "the function must depend only on its arguments, and not on the type of a size"
            raise HFusionError(message, place, hint)
