import errno
import os
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest
from support.memory_programs import MemoryProgram
from support.random_programs import RandomProgram

import hfusion_py as hf
from hfusion_py import cache
from hfusion_py.dialect.asm import print_module
from hfusion_py.dialect.snapshot import restored, snapshot

X, AT = np.arange(40, dtype=np.float32).reshape(5, 8), np.array([4, 0, -1])


def rows(x, at):
    return x[at].sum(1) * 2


def run(function=rows, *args, **options):
    """Each time as a new process would, since `trace` and `compile` remember nothing."""
    args = args or (X, AT)
    return hf.compile(hf.jit(function).trace(*args), backend="native", **options)(*args)


SCRIPT = """
import sys, numpy as np, hfusion_py as hf
if sys.argv[1] == "second":
    from hfusion_py.backends.native import jit
    from hfusion_py.pipeline import manager
    jit._machine = manager.apply_passes = None
x = np.arange(1 << 20, dtype=np.int32)
print(hf.jit(lambda x: (x % 7).sum(), threads=2)(x) == (x % 7).sum())
"""


def test_a_second_process_neither_lowers_nor_calls_llvm(disk_cache):
    for turn in "first", "second":
        assert subprocess.check_output([sys.executable, "-c", SCRIPT, turn]).strip() == b"True"


def test_other_numbers_of_rows_share_the_machine_code(disk_cache, monkeypatch):
    def centred(x):
        return x - x.max(1, keepdims=True)

    x = np.arange(40 * 256, dtype=np.float32).reshape(40, 256) % 77
    run(centred, x[:33])
    monkeypatch.setattr("hfusion_py.backends.native.jit._machine", None)
    for count in 32, 40:
        np.testing.assert_equal(run(centred, x[:count]), centred(x[:count]))


def test_a_stored_check_still_names_its_line(disk_cache):
    run()
    with pytest.raises(hf.HFusionError, match="index 5 is out of bounds") as raised:
        run(rows, X, AT + 1)
    assert raised.value.location.line == rows.__code__.co_firstlineno + 1


def test_the_key_has_the_constants_the_options_the_sizes_and_the_cpu(disk_cache, tune):
    for factor in 2.0, 3.0:
        table = np.full(8, factor, np.float32)
        assert (run(lambda x, table=table: x * table, X) == X * factor).all()

    def new_entries(size=8, **options):
        before = set(disk_cache.iterdir())
        module = hf.jit(lambda x: x / x.sum()).trace("f32[n]")
        assert (hf.compile(module, **options)(np.ones(size, np.float32)) == 1 / size).all()
        return len(set(disk_cache.iterdir()) - before)

    assert new_entries() and not new_entries()
    assert new_entries(size=64) and new_entries(fast_math=True)
    tune(task_points=2)
    assert new_entries()


@pytest.mark.parametrize("damage", ["cut", "flipped", "swapped", "folder"])
def test_a_damaged_entry_changes_no_result(disk_cache, damage):
    run()
    paths = sorted(disk_cache.iterdir())
    contents = [path.read_bytes() for path in paths]
    for path, own, other in zip(paths, contents, contents[1:] + contents[:1], strict=True):
        path.unlink()
        if damage == "folder":
            path.mkdir()
        else:
            flipped = own[:-99] + bytes(99)
            path.write_bytes({"cut": own[:-9], "flipped": flipped, "swapped": other}[damage])
    assert (run() == rows(X, AT)).all()
    assert sorted(disk_cache.iterdir()) == paths


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_changes_no_result(disk_cache, monkeypatch, code):
    def refuse(path, data):
        path.touch()
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert (run() == rows(X, AT)).all() and not list(disk_cache.iterdir())


def test_the_cache_stays_within_its_bound(disk_cache, monkeypatch):
    monkeypatch.setenv("HFUSION_CACHE_MB", "0")
    run()
    assert not disk_cache.exists()
    monkeypatch.setenv("HFUSION_CACHE_MB", "1")
    keys = [cache.digest(bytes([number])) for number in range(200)]
    for age, key in enumerate(keys):
        cache.store(key, bytes(20_000))
        os.utime(disk_cache / f"{key}.entry", (age, age))
        assert sum(path.stat().st_size for path in disk_cache.iterdir()) <= 1 << 20
    assert cache.load(keys[-1]) == bytes(20_000) and cache.load(keys[0]) is None


@pytest.mark.parametrize("seed", range(6))
def test_a_snapshot_holds_all_that_the_text_does(seed):
    for program in RandomProgram(Random(seed)), MemoryProgram(seed):
        module = hf.run_passes(program.text, "lower-to-cpu")
        copy = restored(snapshot(module))
        assert print_module(copy, debuginfo=True) == print_module(module, debuginfo=True)


def test_each_kernel_of_a_module_has_an_entry_of_its_own(disk_cache):
    def unlike_kernels(x, y):
        return x.sum(), y.max()

    for _ in "cold", "warm":
        assert run(unlike_kernels, X, X + 1) == (X.sum(), 40)


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("columns", [100, 1 << 13, 20_000, 1 << 19])
def test_compile_gives_the_bits_that_the_whole_pipeline_does(backend, columns):
    def softmax(x):
        e = np.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    x = np.random.default_rng(0).standard_normal((3, columns), np.float32)
    module = hf.jit(softmax).trace(x)
    lowered = hf.run_passes(module, "lower-to-cpu")
    direct, stepwise = (hf.compile(one, backend=backend)(x) for one in (module, lowered))
    np.testing.assert_array_equal(direct, stepwise)
    np.testing.assert_allclose(direct, softmax(x), rtol=1e-5)
