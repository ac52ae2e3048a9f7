"""Follows the function as it is traced, through `sys.settrace`, for what state cannot show.

Plain numpy may read a captured array behind the tracer's back, as in `x * W.max()`, and the result
is then a constant of the program. An array that has *escaped* like this must be compared on every
call. In `x @ W.T` it has not: each load of `W` went straight to the tracer, so the program can take
the array by reference. The observer tells the two apart. It also sees draws from the system's
entropy and steps of generator objects, which leave nothing to compare.
"""

import gc
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.errors import Location
from hfusion_py.frontend.captures.bytecode import Load, loads
from hfusion_py.frontend.captures.walk import Captured, Route, Walk, is_own
from hfusion_py.frontend.user_code import package_of, place_of, users_frame
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.program import Program

_ENTROPY = {"urandom", "_urandom", "getrandom"}
_NOT_OBSERVED = ("hfusion_py", "xdsl", "numpy", "contextlib")
_KEEP_VIEWS = {"asarray", "asanyarray", "broadcast_arrays"}
"""These return a view of their operand, which may be read long after the call."""


class _Site(NamedTuple):
    """A load that may give a captured array."""

    load: Load
    arrays: list[Captured]
    consumer: int | None
    """None unless the expression has subscripts enough to single out one array."""


class Observer:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._routes = {array: walk.routes_to(array) for array in walk.arrays}
        self._named: dict[str, list[tuple[Route, Captured]]] = {name: [] for name in _ENTROPY}
        for array, routes in self._routes.items():
            for route in routes or ():
                self._named.setdefault(route.name, []).append((route, array))
        self._sites: dict[int, tuple[CodeType, dict[int, _Site]]] = {}
        self._executed: set[tuple[int, int]] = set()
        self._pending: dict[tuple[FrameType, int], _Site] = {}
        """The loads that have run, and that the tracer has not taken."""
        self._taken: dict[tuple[FrameType, int], _Site] = {}
        self._escaped = {array for array, routes in self._routes.items() if routes is None}
        self._entropy: list[tuple[Location, Any]] = []
        self.read_late: set[Captured] = set()
        """The arrays that may be read after the function has written an argument."""
        self.resumed: list[str] = []
        """The paths of the captured generator objects that were advanced."""
        self.names_random = False
        """Whether any code that ran could have reached a global random generator."""

    @contextmanager
    def observing(self) -> Iterator[None]:
        previous = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this once, before settrace.
        sys.settrace(hook := self._on_call)
        try:
            yield
        finally:
            if sys.gettrace() is hook:
                sys.settrace(previous)
            else:  # A debugger has taken over.
                self._escaped.update(self._routes)
            for code in self._walk.codes:  # A load that we did not see may run in another thread.
                for offset, site in self._sites_in(code).items():
                    if (id(code), offset) not in self._executed:
                        self._escaped.update(site.arrays)

    def has_escaped(self, array: Captured, later: Walk) -> bool:
        """`array` is from `later`, a walk after the trace, which may have found more routes."""
        return array in self._escaped or self._routes.get(array, ()) != later.routes_to(array)

    def take(self, operand: Array, is_late: bool) -> list[Captured]:
        """Notes that the tracer was given `operand`. Gives the arrays that it is a direct view of.

        The list is empty if `operand` is anything else, or if that memory has already escaped.
        """
        frame = users_frame()
        here = [
            (key, site)
            for key, site in (*self._pending.items(), *self._taken.items())
            if key[0] is frame and site.consumer == frame.f_lasti
            if any(np.may_share_memory(operand, array.data) for array in site.arrays)
        ]
        if len(here) != 1:  # In np.clip(x, W, W.max()), we cannot tell which load this is.
            return []
        key, site = here[0]
        others = [a for at, other in self._pending.items() if at != key for a in other.arrays]
        arrays = [array for array in site.arrays if np.may_share_memory(operand, array.data)]
        if any(np.may_share_memory(operand, array.data) for array in (*self._escaped, *others)):
            self._escaped.update(arrays)
            return []
        self._pending.pop(key, None)
        self._taken[key] = site
        if is_late or _KEEP_VIEWS.intersection(frame.f_code.co_names):
            self.read_late.update(arrays)
        return arrays

    def entropy_drawn_at(self) -> Location | None:
        """`RandomState(seed)` draws too, but then overwrites all of its state from the seed."""
        for place, state in self._entropy:
            if state is None or getattr(state._bit_generator, "seed_seq", None) is not None:
                return place
        return None

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        code = frame.f_code
        if code is Program.run.__code__:  # Another jitted function may read anything.
            self._escaped.update(self._routes)
        if frame in self._walk.generators:
            self.resumed.append(self._walk.generators[frame])
        if id(code) not in self._sites and package_of(frame) in _NOT_OBSERVED:
            self._sites[id(code)] = code, {}
        elif code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            self._on_entropy(frame)
        if not self._sites_in(code):
            return None
        frame.f_trace = self._on_step  # Python 3.13 ignores the next line without this.
        frame.f_trace_opcodes = True
        return self._on_step

    def _on_step(self, frame: FrameType, event: str, arg: Any) -> Any:
        key = frame, frame.f_lasti
        if event == "opcode" and (site := self._sites_in(frame.f_code).get(frame.f_lasti)):
            self._executed.add((id(frame.f_code), frame.f_lasti))
            if site.load.name in _ENTROPY:
                self._on_entropy(frame)
            if key in self._pending:
                self._escaped.update(site.arrays)
            self._taken.pop(key, None)
            self._pending[key] = site
        elif event == "return":
            self._leave(frame)
        return self._on_step

    def _leave(self, frame: FrameType) -> None:
        self._taken = {at: site for at, site in self._taken.items() if at[0] is not frame}
        for at in [at for at in self._pending if at[0] is frame]:
            self._escaped.update(self._pending.pop(at).arrays)

    def _on_entropy(self, frame: FrameType) -> None:
        """Importing a module and naming a temporary file draw too, but not for the result."""
        if self.entropy_drawn_at():
            return
        for caller, _ in walk_stack(frame):
            if package_of(caller) in ("importlib", "tempfile"):
                return
            if is_own(caller.f_globals.get("__name__")):
                break
        kind = getattr(sys.modules.get("numpy.random"), "RandomState", None)
        states = (one for one in gc.get_objects() if type(one) is kind)
        being_made = next((one for one in states if one._bit_generator is None), None)
        self._entropy.append((place_of(caller), being_made))

    def _sites_in(self, code: CodeType) -> dict[int, _Site]:
        if id(code) not in self._sites:
            self.names_random |= any("rand" in name for name in code.co_names)
            names = self._named.keys() & {*code.co_names, *code.co_freevars, *code.co_cellvars}
            found = loads(code, names) if names else ()
            sites = {offset: self._site(load) for offset, load in found if load.reads_data}
            self._sites[id(code)] = code, sites
        return self._sites[id(code)][1]

    def _site(self, load: Load) -> _Site:
        routes = [
            (route, array)
            for route, array in self._named[load.name]
            if load.key is None or route.key is None or load.key == route.key
        ]
        is_single = all(load.subscripts >= route.depth for route, _ in routes)
        return _Site(load, [array for _, array in routes], load.consumer if is_single else None)
