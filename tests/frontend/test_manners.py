"""As a library: threads, fork, pickling, DLPack and importing."""

import ctypes
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.like_numpy import BACKENDS, BF16, assert_same, sample

import hfusion_py as hf

LARGE = sample("f4", 1 << 21)
"""Enough for a call to use the thread pool."""


def python(*args):
    done = subprocess.run([sys.executable, *args], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def scale(x, by):
    return x * by + 1


@hf.jit
def decorated(x):
    return x + 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_threads_trace_and_call_at_once(backend):
    jitted = hf.jit(scale, backend=backend, threads=2)

    def work(number):
        x = LARGE[: 1 << 19 if number % 2 else 5 + number % 3] + number
        assert np.array_equal(jitted(x, number), scale(x, number))
        assert np.array_equal(hf.evaluate("x * n", {"x": x, "n": number}), x * number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(24)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", BACKENDS)
def test_calls_work_after_fork(backend):
    jitted = hf.jit(scale, backend=backend, threads=2)

    def work(x):
        assert np.array_equal(jitted(LARGE, 2), scale(LARGE, 2))
        assert np.array_equal(jitted(x, 2), scale(x, 2))

    work(LARGE)
    child = multiprocessing.get_context("fork").Process(target=work, args=[LARGE[:7]], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_programs_and_functions_pickle(backend):
    x, jitted = LARGE[:9], hf.jit(np.multiply, backend=backend)
    jitted(x, 2.0)
    for original in (jitted, hf.compile(jitted.trace("f32[n]", 1.0), backend=backend)):
        assert_same(pickle.loads(pickle.dumps(original))(x, 3.0), x * 3)


def test_a_function_that_is_unpickled_for_every_task_stops_compiling(monkeypatch):
    compiled, compile_own = [], hf.api.compile_own
    monkeypatch.setattr(
        hf.api, "compile_own", lambda *a, **k: compiled.append(a) or compile_own(*a, **k)
    )
    x, stored = LARGE[:7919], pickle.dumps(hf.jit(np.square))
    for _ in range(5):
        assert_same(pickle.loads(stored)(x), x * x)
    assert len(compiled) == 2


def test_a_decorated_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_a_scripts_function_reaches_a_spawned_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import multiprocessing, numpy as np, hfusion_py as hf

@hf.jit
def double(x, *, by=2):
    return x * by

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(double, [np.arange(3)]))
""")
    assert python(script) == "[0 2 4]\n"


class Foreign:
    """A tensor that offers only DLPack. `code` replaces the type code that numpy exports."""

    def __init__(self, array, code=None):
        self.array, self.code = array, code

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        if self.code is not None:
            is_versioned = "versioned" in repr(capsule)
            prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(
                capsule, b"dltensor" + b"_versioned" * is_versioned
            )
            ctypes.c_uint8.from_address(address + 32 * is_versioned + 20).value = self.code
        return capsule


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return super().__dlpack__()


@pytest.mark.parametrize("kind", [Foreign, OldForeign])
def test_dlpack(kind):
    x, jitted = sample("f4", (3, 4)).T, hf.jit(np.negative)
    halves = x.astype(BF16)
    for array, tensor in ((x, kind(x)), (halves, kind(halves.view(np.uint16), code=4))):
        assert_same(jitted(tensor), -array)
        assert_same(hf.compile(jitted.trace(tensor))(tensor), -array)
        assert_same(hf.evaluate("-x", {"x": tensor}), -array)
    with pytest.raises(hf.HFusionError, match="through DLPack"):
        jitted(kind(x, code=3))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2", "uint8", "bool"])
def test_torch(dtype):
    torch = pytest.importorskip("torch")
    x = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype)).T
    out = torch.empty(3, 2, dtype=x.dtype)
    assert hf.jit(lambda x: x * x)(x, out=out) is out
    assert torch.equal(out.float(), (x.float() ** 2).to(x.dtype).float())
    with pytest.raises(hf.HFusionError, match="detach"):
        decorated(torch.ones(2, requires_grad=True))


def test_importing_has_no_side_effects():
    program = """
import sys, hfusion_py as hf
assert not {"numpy", "xdsl", "lark"} & set(sys.modules)

import gc, logging, os, threading, warnings, numpy, ml_dtypes, lark, xdsl.dialects.builtin
def state():
    return (
        dict(os.environ), threading.active_count(), list(warnings.filters), numpy.geterr(),
        sys.getrecursionlimit(), gc.isenabled(), gc.get_threshold(), list(logging.root.handlers),
    )
before = state()
import hfusion_py.ir, hfusion_py.plugin
for name in ("compile", "jit", "evaluate", "erf", "Spec"):
    getattr(hf, name)
assert state() == before
assert "llvmlite" not in sys.modules
"""
    assert python("-c", program) == ""
