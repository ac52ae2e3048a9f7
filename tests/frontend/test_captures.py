"""What a jitted function reads from outside itself: what is watched, and what is refused."""

import ctypes
import gc
import sys
import threading
import tracemalloc
import weakref
from array import array
from collections import OrderedDict, UserDict, deque
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache, cached_property, lru_cache, singledispatch
from importlib import import_module
from operator import attrgetter
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from support.like_numpy import assert_same, sample

import hfusion_py as hf

X = sample("f4", (3, 4))
STEPS = 0


class State:
    default = 1

    def __init__(self):
        self.m, self.t, self.array = 0.0, 0, np.zeros(4, np.float32)
        self.items, self.table, self.members, self.log = [1], {"t": 0}, {1}, []
        self.user = UserDict(t=0)


def momentum(self, x):
    self.m = 0.9 * self.m + x
    return self.m


def count(self, x):
    self.t += 1
    return x * self.t


def hide_default(self, x):
    self.default += 1
    return x * self.default


def count_in_class(self, x):
    State.default += 1
    return x * State.default


def count_in_global(self, x):
    global STEPS
    STEPS += 1
    return x * STEPS


def write_array(self, x):
    self.array[0] += 1
    return x + self.array


def write_dict(self, x):
    self.table["t"] += 1
    return x * self.table["t"]


def write_user_dict(self, x):
    self.user["t"] += 1
    return x * self.user["t"]


def average(self, x):
    self.items.append(x)
    return sum(self.items) / len(self.items)


def leave_a_tracer(self, x):
    self.last = x * 2
    return x


def log_a_tracer(self, x):
    self.log.append(x.sum())
    return x


def change_and_fail(self, x):
    self.t += 1
    return x if x.sum() else -x


@pytest.mark.parametrize(
    "step",
    [
        *(momentum, count, hide_default, count_in_class, count_in_global, write_array, write_dict),
        *(write_user_dict, average, leave_a_tracer, log_a_tracer, change_and_fail),
        lambda self, x: x * self.members.pop(),
        lambda self, x: setattr(self, "t", x),
    ],
)
def test_a_function_that_changes_its_state_is_refused_and_undone(step):
    state = State()
    for run in (hf.jit(step), hf.jit(step).trace):
        with pytest.raises(hf.HFusionError, match="the function changes") as caught:
            run(state, X)
        assert "return its new value" in caught.value.hint
        assert caught.value.location.file == __file__
        assert repr(vars(state)) == repr(vars(State()))
        assert (State.default, STEPS) == (1, 0)


def test_the_refusal_names_the_variable_and_its_line():
    with pytest.raises(hf.HFusionError, match=r"changes 'self\.m'") as caught:
        hf.jit(momentum)(State(), X)
    assert caught.value.location.line == momentum.__code__.co_firstlineno + 1


def test_slots_closures_and_arguments_are_guarded_too():
    @dataclass(slots=True)
    class Slotted:
        t: int = 0

    total, slotted, given = 0, Slotted(), {"m": X}

    def accumulate(x):
        nonlocal total
        total = total + x
        return total

    def update(state):
        state["m"] = state["m"] * 2
        return state["m"]

    for function, args in ((accumulate, [X]), (count, [slotted, X]), (update, [given])):
        with pytest.raises(hf.HFusionError, match="the function changes"):
            hf.jit(function)(*args)
    assert (total, slotted.t) == (0, 0)
    assert given["m"] is X


def test_writing_what_is_never_read_happens_while_tracing():
    class Layer:
        def __init__(self):
            self.shapes = []

        @cached_property
        def gain(self):
            return np.float32([1, 2, 3, 4])

        @hf.jit
        def __call__(self, x):
            self.was_traced = True
            self.shapes.append(x.shape)
            return x * self.gain

    layer = Layer()
    for _ in range(2):
        assert_same(layer(X), X * layer.gain)
    assert (layer.was_traced, layer.shapes) == (True, [(3, 4)])
    layer.gain[0] = 7
    assert_same(layer(X), X * layer.gain)


class Config:
    scale = 2

    def __init__(self):
        self.w0, self._hidden = 1, 1

    def __getitem__(self, key):
        return self._hidden

    @staticmethod
    def static():
        return Config.scale


def holder(**attributes):
    return SimpleNamespace(**attributes)


def warm(decorator):
    settings = decorator(lambda: {"a": 1})
    settings()
    return settings


CHANGES = {
    "class default": (Config, lambda c: c.scale, lambda c: setattr(c, "scale", 3)),
    "new attribute": (Config, lambda c: 1 + hasattr(c, "bias"), lambda c: setattr(c, "bias", 0)),
    "computed name": (Config, lambda c: getattr(c, f"w{0}"), lambda c: setattr(c, "w0", 3)),
    "special method": (Config, lambda c: c[0], lambda c: setattr(c, "_hidden", 3)),
    "objects": (lambda: np.array([1, None]), lambda c: c[0], lambda c: c.fill(2)),
    "method": (lambda: {"a": 1}.get, lambda c: c("a"), lambda c: c.__self__.update(a=2)),
    "set": ({1}.copy, lambda c: len(c), lambda c: c.add(2)),
    "deque": (lambda: deque([1]), lambda c: c[0], lambda c: c.appendleft(2)),
    "bytearray": (lambda: bytearray(1), lambda c: c[0], lambda c: c.insert(0, 2)),
    "array": (lambda: array("i", [1]), lambda c: c[0], lambda c: c.insert(0, 2)),
    "UserDict": (lambda: UserDict(a=1), lambda c: c["a"], lambda c: c.update(a=2)),
    "order": (
        lambda: OrderedDict(a=1, b=2),
        lambda c: next(iter(c.values())),
        lambda c: c.move_to_end("a"),
    ),
    "proxy": (
        lambda: holder(data=(data := {"a": 1}), view=MappingProxyType(data)),
        lambda c: c.view["a"],
        lambda c: c.data.update(a=2),
    ),
    "module": (
        lambda: holder(xp=np),
        lambda c: c.xp.__name__ == "numpy",
        lambda c: setattr(c, "xp", sys),
    ),
    "cached dict": (lambda: warm(cache), lambda c: c()["a"], lambda c: c().update(a=2)),
    "cleared cache": (
        lambda: warm(lru_cache(4)),
        lambda c: c()["a"],
        lambda c: (c.cache_clear(), c().update(a=2)),
    ),
    "context": (lambda: ContextVar("c", default=1), lambda c: c.get(), lambda c: c.set(2)),
    "weak": (
        lambda: holder(kept=(a := np.ones(4, "f4")), ref=weakref.ref(a)),
        lambda c: c.ref(),
        lambda c: c.kept.fill(2),
    ),
    "ctypes": (ctypes.c_int, lambda c: c.value, lambda c: setattr(c, "value", 2)),
    "record": (lambda: np.ones(1, "f4,f4")[0], lambda c: c[0], lambda c: c.__setitem__(0, 2)),
    "mask": (
        lambda: np.ma.ones(4),
        lambda c: c.filled(0),
        lambda c: c.__setitem__(0, np.ma.masked),
    ),
    "polynomial": (lambda: np.poly1d([1.0]), lambda c: c(1), lambda c: c.coeffs.fill(2)),
    "attrgetter": (
        lambda: holder(inner=Config(), get=attrgetter("inner.w0")),
        lambda c: c.get(c),
        lambda c: setattr(c.inner, "w0", 2),
    ),
    "reloaded code": (
        lambda: lambda: 1,
        lambda c: c(),
        lambda c: setattr(c, "__code__", (lambda: 2).__code__),
    ),
    "strided": (
        lambda: holder(a=np.ones(60_000, "f4")[::2]),
        lambda c: c.a[-1],
        lambda c: c.a[-1:].fill(2),
    ),
    "transposed": (
        lambda: holder(a=np.ones((4, 3), "f4").T),
        lambda c: c.a,
        lambda c: c.a[1].fill(2),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_changes_are_seen(name):
    make, read, change = CHANGES[name]
    captured, traces = make(), []

    @hf.jit
    def function(x):
        traces.append(1)
        return x * read(captured)

    before = function(X)
    assert_same(function(X), before)
    change(captured)
    assert_same(function(X), X * read(captured))
    assert not np.array_equal(function(X), before)
    assert len(traces) == 2


def test_a_static_method_is_followed(monkeypatch):
    function = hf.jit(lambda x: x * Config.static())
    function(X)
    monkeypatch.setattr(Config, "scale", 5)
    assert_same(function(X), X * 5)


def test_globals_read_by_a_computed_name():
    names = {"w1": np.ones(4, "f4")}
    function = hf.jit(eval("lambda x: x * globals()[f'w{1}']", names))
    for names["w1"][:] in (1, 2):
        assert_same(function(X), X * names["w1"])


def test_a_registered_function_is_followed():
    scale, weights = singledispatch(abs), np.ones(4, "f4")
    scale.register(int, lambda _: weights)
    function = hf.jit(lambda x: x * scale(1))
    for weights[:] in (1, 2):
        assert_same(function(X), X * weights)


def test_each_thread_sees_its_own_locals():
    def call(scale):
        local.scale = scale
        results.append(function(X))

    local, results = threading.local(), []
    function = hf.jit(lambda x: x * local.scale)
    call(2)
    (thread := threading.Thread(target=call, args=[3])).start()
    thread.join()
    assert_same(tuple(results), (X * 2, X * 3))


def test_a_captured_array_is_not_written_by_way_of_asarray():
    def add(x, convert):
        total = convert(weights, like=x)
        total += x[0]
        return total

    weights = np.ones(4, "f4")
    assert_same(hf.jit(add)(X, np.array), 1 + X[0])
    with pytest.raises(hf.HFusionError, match="cannot write through this view"):
        hf.jit(add)(X, np.asarray)


def test_what_the_code_does_not_name_may_change():
    state, traces = State(), []
    function = hf.jit(lambda x: (traces.append(1), x + state.m)[1])
    for state.t in range(3):
        function(X)
    assert len(traces) == 1


@dataclass(frozen=True)
class C:
    value: object = field(repr=False)


@pytest.mark.parametrize(
    ("first", "second", "read"),
    [
        (C(2), C(2.0), lambda c: c.value),
        (C((C(True),)), C((C(1.0),)), lambda c: c.value[0].value),
        (C(0.0), C(-0.0), lambda c: np.signbit(c.value)),
        (C(np.int8([1])), C(np.int8([2])), lambda c: c.value),
        (frozenset([2]), frozenset([2.0]), min),
        ({2: None}, {2.0: None}, min),
        (Decimal("1.0"), Decimal("1.00"), lambda d: len(str(d))),
    ],
)
def test_equal_arguments_are_not_the_same(first, second, read):
    x, function = np.int8([1, 2]), hf.jit(lambda x, given: x * read(given))
    for given in (first, second, first):
        assert_same(function(x, given), x * read(given))


def test_arguments_that_are_the_same_share_a_trace():
    traces = []
    function = hf.jit(lambda x, c: (traces.append(1), x * c.value)[1])
    for given in (C(2.5), deepcopy(C(2.5))):
        function(X, given)
    assert len(traces) == 1


@pytest.fixture
def install(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)

    def install(name, text):
        (folder / f"{name}.py").write_text(text)
        monkeypatch.setitem(sys.modules, name, import_module(name))
        return sys.modules[name]

    return install


def test_a_librarys_code_is_not_read(install):
    text = "SCALE, CALLS = 2, 0\ndef f(x):\n    global CALLS; CALLS += 1; return x * SCALE"
    library = install("some_library", text)
    inside, named = hf.jit(library.f), hf.jit(lambda x: x * library.SCALE)
    inside(X), named(X)
    library.SCALE = 3
    assert_same(inside(X), X * 2)
    assert_same(named(X), X * 3)


def test_an_installed_package_that_calls_jit_is_the_users_own(install):
    own = install(
        "some_kernels", "import hfusion_py as hf\nSCALE = 2\nf = hf.jit(lambda x: x * SCALE)"
    )
    own.f(X)
    own.SCALE = 3
    assert_same(own.f(X), X * 3)


def test_a_container_of_any_length_is_watched():
    large = [1] * 200_000
    function = hf.jit(lambda x: x * large[-1])
    for large[-1] in (1, 2):
        assert_same(function(X), X * large[-1])


def test_a_captured_array_is_neither_copied_by_calls_nor_kept():
    weights, x = np.ones(1 << 20, np.float32), np.float32(2)
    function = hf.jit(lambda x: (x * weights).max())
    hf.jit(lambda x: (x * weights).max())(x)
    tracemalloc.start()
    try:
        for weights[-1] in range(1, 9):
            assert function(x) == 2 * weights[-1]
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        function(x)
        extra = tracemalloc.get_traced_memory()[1] - held
        del function
        gc.collect()
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 2 * weights.nbytes
    assert max(extra, left) < weights.nbytes / 2


def test_torch_modules_and_captured_tensors():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(4, 4, bias=False)
    for function in (layer, torch.exp):
        with pytest.raises(hf.HFusionError, match='backend="hfusion"'):
            hf.jit(function)
    for function in (lambda x: layer(x), lambda x: torch.relu(x), lambda x: x.softmax(0)):
        with pytest.raises(hf.HFusionError, match='backend="hfusion"'):
            hf.jit(function)(torch.ones(3, 4))
    function = hf.jit(lambda x: x * layer.weight.detach().numpy()[0])
    function(X)
    torch.nn.init.ones_(layer.weight)
    assert_same(function(X), X)


def test_a_tensor_whose_memory_is_swapped():
    torch = pytest.importorskip("torch")
    weight = torch.ones(4)
    function = hf.jit(lambda x: x * weight.numpy())
    function(X)
    weight.data = torch.full([4], 2.0)
    assert_same(function(X), X * 2)


def test_a_tensors_gradient_and_its_layout():
    torch = pytest.importorskip("torch")
    weight = torch.ones(2, 2, requires_grad=True)
    weight.grad = torch.ones(2, 2)
    function = hf.jit(lambda x: x * weight.grad.flatten().numpy())
    for change in (lambda grad: grad, lambda grad: grad[0].add_(1), torch.Tensor.t_):
        change(weight.grad)
        assert_same(function(X), X * weight.grad.flatten().numpy())


def in_another_thread(write):
    """A function that lets another thread write, as one that is merely slow would."""
    go, done = threading.Event(), threading.Event()
    threading.Thread(target=lambda: (go.wait(), write(), done.set()), daemon=True).start()
    return lambda: (go.set(), done.wait())


@pytest.mark.parametrize("leaves_tracers", [False, True])
def test_another_threads_writes_are_never_undone(leaves_tracers):
    def write():
        state.table["user"], state.t, state.array[0] = "new", 5, 7
        state.items.append(2)

    def step(x):
        pause()
        if leaves_tracers:
            state.table["t"] = state.table["x"] = state.m = x
            state.items.append(x)
        return x * state.table["t"] * state.t * state.items[0] + state.array

    state, pause = State(), in_another_thread(write)
    with pytest.raises(hf.HFusionError, match="the function changes"):
        hf.jit(step)(X)
    assert (state.table, state.t, state.array[0]) == ({"t": 0, "user": "new"}, 5, 7)
    assert (state.items, state.m) == ([1, 2], 0)


def test_a_write_during_compilation_is_seen(monkeypatch):
    def compile_slowly(*args, **options):
        state.t = 3
        return compile_own(*args, **options)

    state, compile_own = State(), hf.api.compile_own
    monkeypatch.setattr(hf.api, "compile_own", compile_slowly)
    function = hf.jit(lambda x: x + state.t - 17)
    function(X[:1, :1])
    assert_same(function(X[:1, :1]), X[:1, :1] + state.t - 17)


class Plain:
    def __init__(self, w):
        self.w = w


class Slotted:
    __slots__ = ("w",)
    __init__ = Plain.__init__


@dataclass
class Unhashable:
    w: object


class Cyclic:
    def __init__(self, w):
        self.parts = [holder(parent=self, weights=w)]

    w = property(lambda self: self.parts[0].parent.parts[0].weights)


@dataclass(frozen=True)
class Frozen:
    w: object = field(compare=False)


class WithJittedMethod(Plain):
    def __init__(self, w):
        self.w, self.step = w, hf.jit(self.__init__)


@pytest.mark.parametrize("size", [4, 1 << 18])
@pytest.mark.parametrize(
    "make",
    [
        *(Plain, Slotted, Unhashable, Cyclic, Frozen, WithJittedMethod),
        *(lambda w: holder(w=w), lambda w: deque([Plain(w)])),
    ],
)
def test_a_dropped_argument_is_not_kept(make, size):
    def scale(self, x):
        traces.append(1)
        return x * (self[0] if isinstance(self, deque) else self).w

    traces, x = [], np.float32(2)
    functions = [hf.jit(scale, backend="reference") for _ in range(2)]
    kept, dropped = make(np.ones(size, "f4")), make(weights := np.ones(size, "f4"))
    for function in functions:
        function(kept, x), function(dropped, x)
    weights = weakref.ref(weights)
    del dropped
    gc.collect()
    assert weights() is None
    assert all(function(kept, x)[0] == 2 for function in functions)
    assert len(traces) == 4


def test_dropped_arguments_do_not_pile_up_between_collections():
    function, held = hf.jit(lambda call, x: call(x), backend="reference"), []
    for _ in range(5):
        held.append(weakref.ref(weights := np.ones(4, "f4")))
        function(lambda x, w=weights: x * w, X)
    assert [ref() is None for ref in held] == [True] * 4 + [False]
