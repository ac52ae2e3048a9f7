import pytest

AVX2 = {"sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c"}


@pytest.fixture(autouse=True)
def host():
    pytest.importorskip("llvmlite")
    from hfusion_py.backends.native.jit import host_cpu

    return host_cpu()


@pytest.fixture(params=["host", "avx2", "baseline"])
def cpu(request, host, monkeypatch):
    """Builds all code for this CPU, or for a lesser x86-64."""
    if request.param != "host":
        features = frozenset(AVX2 if request.param == "avx2" else ())
        if not (host.is_x86 and features <= host.features):
            pytest.skip("this CPU cannot run that code")
        if features and not host.has_avx512:
            pytest.skip("the same as the host")
        lesser = host._replace(name="znver2" if features else "x86-64", features=features)
        monkeypatch.setattr("hfusion_py.backends.native.launch.host_cpu", lambda: lesser)
    return request.param
