"""Refuses a trace that changes outside state, and makes the guards for one that does not."""

import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any

import numpy as np

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.captures import guards
from hfusion_py.frontend.captures.guards import Guard
from hfusion_py.frontend.captures.observer import Observer
from hfusion_py.frontend.captures.walk import Captured, Walk, is_own
from hfusion_py.frontend.trees import leaves
from hfusion_py.numerics.elements import Array

BY_REFERENCE_BYTES = 1 << 20
"""A smaller array is quick to compare, and is not worth observing the trace for."""
MAX_COPIED_BYTES = 256 << 20
"""Arrays are compared with copies up to this total, and beyond it by their digests."""

_BLOCKING = ("wait", "_wait_for_tstate_lock", "select", "read", "get")
_NOT_AGAIN = "which a compiled call would not do again"
_DRAW_OUTSIDE = "do that outside the function, and pass the values in as an array"


class Captures:
    """The outside state of one trace. `is_traced` tells whether an object is a traced value."""

    def __init__(self, is_traced: Callable[[Any], bool]) -> None:
        self._is_traced = is_traced
        self._observer: Observer | None = None
        self.guards: list[Guard] = []
        """A call may use the trace only while all of these hold."""
        self.read_late: list[Captured] = []
        """The arrays that a written argument must not overlap."""

    @contextmanager
    def watching(
        self, function: Any, arguments: Sequence[tuple[str, Any]], arrays: Sequence[Array] | None
    ) -> Iterator[None]:
        """The function runs inside this. `arrays` are the call's; None if no call will follow."""
        threads = _other_threads()
        walk = Walk(function, arguments, finds_writes=True)
        state = walk.guards + _contents(walk.arrays, skips_read_only=True)
        follows_arrays = arrays is not None and any(
            one.data.nbytes >= BY_REFERENCE_BYTES
            or any(np.may_share_memory(one.data, array) for array in arrays)
            for one in walk.arrays
        )
        observer = Observer(walk) if follows_arrays or walk.generators or walk.may_draw else None
        global_generators = _global_generators() if walk.may_draw else []
        self._observer = observer if follows_arrays else None
        try:
            with observer.observing() if observer else nullcontext():
                yield
            if arrays is not None:  # Before the check below, so that no write falls between them.
                self._make_guards(function, arguments)
            if walk.has_caches:
                later = Walk(function, arguments, finds_writes=True).sources
                for new in sorted(later.keys() - walk.sources.keys()):
                    message = f"the function keeps a generator or an iterator in '{later[new]}'"
                    raise HFusionError(
                        f"{message}, where a compiled call would not advance it", hint=_DRAW_OUTSIDE
                    )
        finally:
            self._observer = None
            is_alone = _have_slept(threads)
            if is_alone or (observer and observer.names_random):
                walk.random += global_generators
            if error := self._fault(walk, state, observer):
                for guard in (*state, *walk.unread, *walk.random):
                    if not guard.holds():  # With another thread about, only tracers are ours.
                        guard.undo() if is_alone else guard.undo_where(self._holds_traced)
                raise error from None

    def takes_by_reference(self, operand: Array, is_late: bool) -> bool:
        """The tracer asks this of each plain array. `is_late` once an argument has been written."""
        if self._observer is None or not operand.ndim:
            return False
        viewed = self._observer.take(operand, is_late)
        return any(array.data.nbytes >= BY_REFERENCE_BYTES for array in viewed)

    def _make_guards(self, function: Any, arguments: Sequence[tuple[str, Any]]) -> None:
        objects = [(name, leaf) for name, given in arguments for leaf in leaves(given)]
        walk, observer = Walk(function, objects, finds_writes=False), self._observer
        compared = []
        for array in walk.arrays:
            has_escaped = observer is None or observer.has_escaped(array, walk)
            walk.guards.append(guards.of_layout(array.path, array.data))
            if has_escaped or array.data.nbytes < BY_REFERENCE_BYTES:
                compared.append(array)
            if has_escaped or (observer and array in observer.read_late):
                self.read_late.append(array)
        self.guards = walk.guards + _contents(compared, skips_read_only=False)

    def _fault(
        self, walk: Walk, state: list[Guard], observer: Observer | None
    ) -> HFusionError | None:
        def error(verb: str, path: str, hint: str) -> HFusionError:
            place = walk.places.get(path.rpartition(".")[2])
            return HFusionError(f"the function {verb} '{path}', {_NOT_AGAIN}", place, hint)

        for guard in walk.random:
            if not guard.holds():
                return error("draws random numbers from", guard.path, _DRAW_OUTSIDE)
        if observer and (place := observer.entropy_drawn_at()):
            message = f"the function draws random numbers with no seed, {_NOT_AGAIN}"
            return HFusionError(message, place, _DRAW_OUTSIDE)
        advanced = [guard.path for guard in walk.iterators if not guard.holds()]
        for path in advanced + (observer.resumed if observer else []):
            return error("advances the iterator", path, _DRAW_OUTSIDE)
        changed = [guard.path for guard in state if not guard.holds()]
        for path in changed or [g.path for g in walk.unread if self._holds_traced(g.read())]:
            hint = "pass it in as an argument and return its new value, and leave the old one alone"
            return error("changes", path, hint)
        return None

    def _holds_traced(self, tree: Any) -> bool:
        pending, seen = [tree], set()
        while pending:
            if self._is_traced(node := pending.pop()):
                return True
            if issubclass(type(node), tuple | list | dict) and id(node) not in seen:
                seen.add(id(node))
                pending += node.values() if isinstance(node, dict) else node
        return False


def _contents(arrays: Sequence[Captured], skips_read_only: bool) -> list[Guard]:
    found, room = [], MAX_COPIED_BYTES
    for array in arrays:
        size = guards.in_memory_order(array.data)[0].nbytes
        if array.data.flags.writeable or not (skips_read_only and size >= BY_REFERENCE_BYTES):
            found.append(guards.of_array(array.path, array.data, keeps_copy=size <= room))
            room -= size if size <= room else 0
    return found


def _global_generators() -> list[Guard]:
    generators = {
        "random": getattr(random.random, "__self__", None),
        "np.random": getattr(np.random.random, "__self__", None),
        "torch.default_generator": getattr(sys.modules.get("torch"), "default_generator", None),
    }
    return [guard for item in generators.items() if (guard := guards.of_random_generator(*item))]


def _other_threads() -> dict[int, FrameType]:
    """The innermost frame of each thread that may run the user's code, but for this one."""
    ours = {thread.ident for thread in threading.enumerate() if thread.name.startswith("hfusion_")}
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return {ident: frame for ident, frame in frames.items() if ident not in ours}


def _have_slept(before: dict[int, FrameType]) -> bool:
    """Whether every other thread has been in one blocking call ever since `before` was taken."""
    return before == _other_threads() and all(
        frame.f_code.co_name in _BLOCKING and not is_own(frame.f_globals.get("__name__"))
        for frame in before.values()
    )
