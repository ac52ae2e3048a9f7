"""What the function returns, as the operator's flat results, and back again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch.utils._pytree import MappingKey, tree_flatten_with_path, tree_unflatten

from hfusion_py.backends.ascendc.signature import Result, identifier
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.user_code import result_names
from hfusion_py.torch.export.functions import Exported
from hfusion_py.torch.export.tracing import Trace


class Results(NamedTuple):
    """Every variant returns the same structure, but for the lengths of its lists."""

    structure: Any
    """A tree with a leaf for each tensor or list of tensors."""
    results: list[Result]
    passed: dict[int, str]
    """The leaves that are a written input, which the caller already has."""
    sequence: type
    """What holds a list of tensors."""

    @staticmethod
    def of(traces: Sequence[Trace], taken: Sequence[str], function: Exported) -> "Results":
        trees = [_numbered(trace) for trace in traces]
        varies = all(map(_is_flat, trees)) and len({len(tree) for tree in trees}) > 1
        found = [_flattened(tree, varies) for tree in trees]
        paths, structure = found[0]
        kinds = [[isinstance(leaf, int) for _, leaf in own] for own, _ in found]
        if any(other != structure for _, other in found) or kinds.count(kinds[0]) < len(kinds):
            hint = "return the same number of tensors from every branch"
            raise HFusionError("the examples give different kinds of result", function.place, hint)
        passed, results, names = {}, [], list(taken)
        fields = getattr(trees[0], "_fields", None) or getattr(trees[0], "__match_args__", ())
        fields = fields if len(fields) == len(paths) else result_names(function.body, len(paths))
        for number, (path, leaf) in enumerate(paths):
            sources = {
                _source(trace, own[number][1])
                for trace, (own, _) in zip(traces, found, strict=True)
            }
            if len(sources) == 1 and (source := sources.pop()):
                passed[number] = source
                continue
            is_keyed = path and isinstance(path[-1], MappingKey)
            names.append(identifier(str(path[-1].key) if is_keyed else fields[number], names))
            results.append(Result(names[-1], "Tensor" if isinstance(leaf, int) else "Tensor[]"))
        return Results(
            structure, results, passed, tuple if varies and type(trees[0]) is tuple else list
        )

    def select(self, trace: Trace) -> tuple[list[Any], list[int]]:
        """The nodes that a variant's function returns, and the length of each list among them."""
        paths, _ = _flattened(_numbered(trace), self.sequence is tuple)
        kept = [leaf for number, (_, leaf) in enumerate(paths) if number not in self.passed]
        places = [n for leaf in kept for n in ([leaf] if isinstance(leaf, int) else leaf)]
        return [trace.results[n] for n in places], [len(x) for x in kept if not isinstance(x, int)]


def _numbered(trace: Trace) -> Any:
    return tree_unflatten(range(len(trace.results)), trace.structure)


def _is_flat(tree: Any) -> bool:
    return type(tree) in (list, tuple) and all(isinstance(item, int) for item in tree)


def _flattened(tree: Any, is_one_list: bool) -> Any:
    def is_list(part: Any) -> bool:
        return _is_flat(part) and (is_one_list or isinstance(part, list))

    return tree_flatten_with_path(tree, is_leaf=is_list)


def _source(trace: Trace, leaf: Any) -> str | None:
    """The expression for a leaf that is a written input, or a list of them."""
    if isinstance(leaf, int):
        return trace.returned.get(leaf)
    name = trace.returned.get(leaf[0], "").partition("[")[0] if leaf else ""
    whole = [f"{name}[{n}]" for n in range(len(trace.example[name]))] if name else None
    is_whole = (
        name
        and isinstance(trace.example[name], list | tuple)
        and [*map(trace.returned.get, leaf)] == whole
    )
    return name if is_whole else None
