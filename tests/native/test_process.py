"""Compiled code and the process around it: threads, fork, unloading and missing parts."""

import gc
import multiprocessing
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hfusion_py as hf

CENTRE = """
!m = tensor<?x?xi32>
func.func @centre(%x: !m) -> !m {
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c1 : !m
  %init = tensor.empty(%n) : tensor<?xi32>
  %sum = linalg.reduce { arith.addi } ins(%x : !m) outs(%init : tensor<?xi32>) dimensions = [0]
  %spread = linalg.broadcast ins(%sum : tensor<?xi32>) outs(%x : !m) dimensions = [0]
  %rest = arith.subi %x, %spread : !m
  return %rest : !m
}"""


def centre():
    return hf.compile(CENTRE, backend="native", threads=3)


def is_right(program, columns, seed=0):
    x = np.random.default_rng(seed).integers(0, 100, (1000, columns), np.int32)
    x.flags.writeable = False
    return np.array_equal(program(x), x - x.sum(0))


def test_one_program_serves_several_threads_at_once():
    program = centre()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda n: is_right(program, (5, 40, 1000)[n % 3], n), range(24)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only there")
def test_a_forked_child_runs_and_compiles_though_its_parent_was_compiling():
    program = centre()
    assert is_right(program, 1000)

    def child():
        sys.exit(not (is_right(program, 1000) and is_right(program, 3)))

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(lambda: all(is_right(centre(), 40) for _ in range(6)))
        for _ in range(3):
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(30)
            assert process.exitcode == 0
    assert busy.result()


def test_a_program_survives_pickling():
    assert is_right(pickle.loads(pickle.dumps(centre())), 40)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_code_is_unloaded_with_its_program():
    def code_bytes():
        gc.collect()
        regions = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
        spans = (r[0].split("-") for r in regions if "x" in r[1] and len(r) == 5)
        return sum(int(end, 16) - int(start, 16) for start, end in spans)

    assert is_right(centre(), 40)
    before, programs = code_bytes(), [centre() for _ in range(3)]
    assert all(is_right(program, 40) for program in programs)
    assert code_bytes() > before
    programs.clear()
    assert code_bytes() == before


def test_a_missing_symbol_is_an_error_and_not_a_crash(host):
    from hfusion_py.backends.native.ir import Function, Module
    from hfusion_py.backends.native.jit import MachineCode

    module = Module(host)
    Function(module, "run", []).call_void("no_such_routine")
    with pytest.raises(hf.HFusionError, match="cannot load its code"):
        MachineCode(module, "run")


def test_without_llvmlite_auto_is_numpy_and_native_says_how_to_install_it():
    script = (
        "import sys; sys.modules['llvmlite'] = None; import hfusion_py as hf\n"
        "print(hf.compile(sys.argv[1]).backend)\n"
        "hf.compile(sys.argv[1], backend='native')"
    )
    run = subprocess.run([sys.executable, "-c", script, CENTRE], capture_output=True, text=True)
    assert run.stdout == "numpy\n"
    assert "HFusionError" in run.stderr
    assert "pip install llvmlite" in run.stderr


def test_many_short_launches_on_more_threads_than_cores_lose_no_task():
    program = hf.compile(hf.jit(lambda x: x * x + 1).trace("i32[?]"), backend="native", threads=7)
    x = np.arange(1 << 19, dtype=np.int32)
    for turn in range(300):
        out = np.zeros_like(x)
        assert np.array_equal(program(x, out=out), x * x + 1)
        time.sleep(0.001 * (turn % 3 == 0))  # Long enough for the helpers to fall asleep.
