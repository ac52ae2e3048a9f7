from dataclasses import replace

import pytest

from hfusion_py.frontend import jit
from hfusion_py.targets import cpu as cpus

AVX2 = {"sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c"}


@pytest.fixture(autouse=True)
def host(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr(jit, "_programs", {})  # They were built for another test's CPU.
    return cpus.host_cpu()


@pytest.fixture(params=["host", "avx2", "baseline"])
def cpu(request, host, monkeypatch):
    """Builds all code for this CPU, or for a lesser x86-64."""
    if request.param != "host":
        features = frozenset(AVX2 if request.param == "avx2" else ())
        if not (host.is_x86 and features <= host.features):
            pytest.skip("this CPU cannot run that code")
        if features and not host.has_avx512:
            pytest.skip("the same as the host")
        lesser = cpus.cpu_named(host.triple, "haswell" if features else "x86-64", features)
        monkeypatch.setattr(cpus, "host_cpu", lambda: lesser)
    return request.param


@pytest.fixture
def tune(request, monkeypatch):
    """`tune(task_points=16)` changes that threshold for what is compiled next."""
    if "cpu" in request.fixturenames:
        request.getfixturevalue("cpu")

    def change(**thresholds):
        current = cpus.host_cpu()
        tuned = current._replace(tuning=replace(current.tuning, **thresholds))
        monkeypatch.setattr(cpus, "host_cpu", lambda: tuned)

    return change
