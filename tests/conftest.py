import os

import pytest

from hfusion_py import cache

# Many tests start a Python, which would otherwise compile every module again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(autouse=True)
def no_stored_code(request, monkeypatch):
    """A test that patches a pass or the code generator must see it run."""
    if "disk_cache" not in request.fixturenames:
        monkeypatch.setattr(cache, "load", lambda key: None)
        monkeypatch.setattr(cache, "store", lambda key, data: None)


@pytest.fixture
def disk_cache(tmp_path, monkeypatch):
    """The folder of an empty cache of lowered modules and native code."""
    monkeypatch.setenv("HFUSION_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/native"
