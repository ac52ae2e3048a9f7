"""Finding a compiler, caching, and what a caller can get wrong."""

import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hfusion_py.cache import _folders, cached
from hfusion_py.errors import HFusionError
from hfusion_py.simulator import toolchain
from hfusion_py.simulator.compiler import INCLUDE_DIR, Unit, find_compiler
from hfusion_py.simulator.toolchain import build

TARGET = "ascend910b"
FILL = """
#include "model_harness.h"
#include "value.h"
MODEL_ENTRY(fill) {
  host.Launch(1, [](GM_ADDR y) {
    using namespace AscendC;
    GlobalTensor<int32_t> out;
    out.SetGlobalBuffer(reinterpret_cast<int32_t*>(y));
    out.SetValue(0, kValue);
    DataCacheCleanAndInvalid<int32_t, CacheLine::SINGLE_CACHE_LINE>(out);
  }, host.Output(0, "y"));
}
"""


def project(value):
    return {"main.cpp": FILL, "op_kernel/value.h": f"constexpr int kValue = {value};"}


def filled(value, target=TARGET):
    y = np.zeros(1, np.int32)
    build(project(value), "main.cpp", target).call("fill", [y])
    return y[0]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, but for the core, which is slow to build."""
    filled(0)
    folder = tmp_path / "ascendc"
    folder.mkdir()
    for core in next(_folders()).glob("core-*"):
        shutil.copy(core, folder)
    monkeypatch.setenv("HFUSION_CACHE_DIR", str(tmp_path))
    return folder


def test_builds_are_cached_by_content_and_chip(cache):
    assert filled("__NPU_ARCH__") == 2201
    (built,) = cache.glob("kernel-*.so")
    stamp = built.stat().st_ino
    assert filled("__NPU_ARCH__", "ascend910_93") == 2201
    assert filled("__NPU_ARCH__", "ascend950") == 3510
    assert filled(7) == 7
    assert built.stat().st_ino == stamp
    assert len(list(cache.glob("kernel-*.so"))) == 3


def test_threads_may_build_the_same_kernel(cache):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(filled, [5] * 3)) == [5] * 3
    assert len([path for path in cache.iterdir() if not path.match("core-*")]) == 2


def in_a_new_process(script):
    start = f"from {toolchain.__name__} import build\nsources = {project(1)!r}\n"
    subprocess.run([sys.executable, "-c", start + textwrap.dedent(script)], check=True, timeout=120)


@pytest.mark.parametrize("kept", [0, 0.3])
def test_a_library_that_was_cut_short_is_rebuilt(cache, kept):
    filled(1)
    (built,) = cache.glob("kernel-*.so")
    whole = built.read_bytes()
    built.unlink()
    built.write_bytes(whole[: int(kept * len(whole))])
    in_a_new_process(f"build(sources, 'main.cpp', {TARGET!r})")
    assert built.stat().st_size == len(whole)


def test_a_read_only_cache_is_still_read(cache, monkeypatch):
    filled(1)
    built, access, compiled = sorted(cache.iterdir()), os.access, []
    monkeypatch.setattr(os, "access", lambda path, mode: path != cache and access(path, mode))
    real = Unit._build
    monkeypatch.setattr(
        Unit, "_build", lambda unit, *rest: compiled.append(unit.main) or real(unit, *rest)
    )
    assert (filled(1), filled(11)) == (1, 11)
    assert compiled == ["main.cpp"] and sorted(cache.iterdir()) == built


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_during_a_build_harms_neither_side(cache):
    in_a_new_process("""
    import gc, os, sys, threading
    import hfusion_py as hf
    from hfusion_py.simulator import compiler, toolchain

    text = "func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> { return %x : tensor<8xf32> }"
    building, forked, parent, done = threading.Event(), threading.Event(), os.getpid(), []

    def compiled():
        return hf.compile(text, backend="ascendc-sim")

    def held(real):
        def wait(*args):
            if os.getpid() == parent:
                building.set()
                forked.wait()
            return real(*args)
        return wait

    # Held first as it looks for the core, and then with its sources written.
    for owner, name in (compiler, "fingerprint"), (compiler.Unit, "_run"):
        building.clear(), forked.clear()
        real = getattr(owner, name)
        setattr(owner, name, held(real))
        text = text.replace("8x", "18x")
        thread = threading.Thread(target=lambda: done.append(compiled()))
        thread.start()
        building.wait()
        if not (child := os.fork()):
            compiled()
            sys.exit(not gc.isenabled())
        assert os.waitpid(child, 0)[1] == 0
        forked.set()
        thread.join()
        setattr(owner, name, real)
    assert len(done) == 2 and gc.isenabled()
    """)


def test_the_compilers_path_may_hold_an_apostrophe(tmp_path, monkeypatch):
    compiler = tmp_path / "o'neil" / "c++"
    compiler.parent.mkdir()
    compiler.symlink_to(shutil.which("c++"))
    monkeypatch.setenv("CXX", str(compiler))
    assert find_compiler() == (str(compiler),)
    monkeypatch.setenv("CXX", f'"{compiler}" -g')
    assert find_compiler() == (str(compiler), "-g")


def test_an_unwritable_cache_gives_way_to_a_temporary_one(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HFUSION_CACHE_DIR", str(tmp_path / "file"))
    assert filled(3) == 3


@pytest.mark.parametrize("compiler", ["", "missing-c++", "it's-missing"])
def test_without_a_compiler_it_says_what_to_install(tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(HFusionError, match=r"(?s)needs a C\+\+ compiler.*apt install g\+\+"):
        filled(1)


@pytest.mark.parametrize(
    ("sources", "main", "target", "says"),
    [
        (project("half(1) + half(1)"), "main.cpp", TARGET, r"(?s)could not build.*value\.h:1"),
        (project(1), "main.cpp", "ascend310b", "no target"),
        (project(1), "other.cpp", TARGET, "not among the sources"),
        ({"../main.cpp": ""}, "../main.cpp", TARGET, "not a path inside"),
    ],
)
def test_a_bad_build_is_an_error(cache, sources, main, target, says):
    with pytest.raises(HFusionError, match=says):
        build(sources, main, target)


@pytest.mark.parametrize(
    ("entry", "buffers", "says"),
    [
        ("other", [], "no MODEL_ENTRY"),
        ("fill", [], "no buffer 0 for 'y'"),
        ("fill", [np.zeros(4, np.int32)[::2]], "C-contiguous"),
        ("fill", [np.frombuffer(bytes(4), np.int32)], "read-only"),
    ],
)
def test_a_bad_call_is_an_error(entry, buffers, says):
    with pytest.raises(HFusionError, match=says):
        build(project(0), "main.cpp", TARGET).call(entry, buffers)


def test_the_headers_work_alone(tmp_path):
    main = """
    int main() {
      int32_t y = 0;
      npu_model::Exchange::Buffer buffer{reinterpret_cast<uint8_t*>(&y), 4, true};
      npu_model::Exchange exchange{};
      exchange.buffers = &buffer;
      bool stopped = npu_model_entry_fill(&exchange);
      exchange.bufferCount = 1;
      return stopped && !npu_model_entry_fill(&exchange) ? y : 1;
    }
    """
    (tmp_path / "value.h").write_text("constexpr int kValue = 42;")
    (tmp_path / "main.cpp").write_text(FILL + main)
    flags = ["-std=c++17", "-Wall", "-Wextra", "-pedantic", "-Werror", "-D__NPU_ARCH__=2201"]
    command = [*find_compiler(), *flags, f"-I{INCLUDE_DIR}", "main.cpp"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 42


def test_the_cache_drops_what_has_gone_unused_the_longest(tmp_path, monkeypatch):
    monkeypatch.setenv("HFUSION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("HFUSION_CACHE_MB", "1")

    def make(scratch):
        (scratch / "file").write_bytes(bytes(400_000))
        return scratch / "file"

    for age, name in enumerate("ab"):
        os.utime(cached(f"{name}.so", make), (age, age))
    cached("a.so", None)
    folder = cached("c.so", make).parent
    assert sorted(path.name for path in folder.iterdir()) == [
        "a.sha256",
        "a.so",
        "c.sha256",
        "c.so",
    ]
