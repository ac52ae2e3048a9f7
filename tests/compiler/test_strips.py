"""Launches that take turns on strips of a large temporary."""

import tracemalloc

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.runtime import strips

BACKENDS = ["native", "numpy"]
CENTRES = np.random.default_rng(1).integers(-9, 9, (64, 16)).astype(np.float32)


def nearest(x):
    return ((x[:, None] - CENTRES) ** 2).sum(-1).argmin(1)


def distances(x):
    return abs(x[:, None] - CENTRES).sum(-1)


def write_least(x):
    x[:, 3] = distances(x).min(1)


def write_next_row(x):
    x[1:, 3] = distances(x[:-1]).min(1)


def write_differences(x):
    x[1:, 3] = ((d := distances(x))[1:] - d[:-1]).max(1)


def smoothed(x):
    return sum(x[i : i + len(x) - 2, j : j + x.shape[1] - 2] for i, j in np.ndindex(3, 3))


IN_STRIPS = {
    "nearest": nearest,
    "median": lambda x: np.sort(x)[:, 8],
    "three kernels": lambda x: np.sort(np.sort(distances(x))[:, 10:40] % 7)[:, 15],
    "two results": lambda x: ((d := distances(x)).max(1), d.cumsum(1)[:, 9]),
    "rows in pairs": lambda x: distances(x[:1000]).reshape(500, 128).argmax(1),
    "overlapping rows": lambda x: distances(x[1:] - x[:-1]).argmin(1),
    "all pairs": lambda x: abs(x[:, None] - x).sum(-1).argmax(1),
    "write": write_least,
    "neighbours": lambda x: ((d := distances(x))[1:] - d[:-1]).argmax(1),
    "a halo of half the rows": lambda x: ((d := distances(x))[500:] - d[:-500]).argmax(1),
    "three steps of a stencil": lambda x: smoothed(smoothed(smoothed(x))),
    "a stencil of a flat map": lambda x: smoothed(x % 5 % 3),
}
WHOLE = {
    "reduced rows": lambda x: distances(x).argmax(0),
    "neighbours and a total": lambda x: ((d := distances(x))[:-2] - d[2:]).argmax(1) + d.max(),
    "write under a halo": write_differences,
    "reversed": lambda x: distances(x)[::-1].argmin(1),
    "row number": lambda x: (distances(x) % (np.arange(len(x), like=x)[:, None] + 1)).argmin(1),
    "index": lambda x: np.take_along_axis(distances(x), x[:, :5].astype(int) % 64, 1).argmax(1),
    "write to the next row": write_next_row,
}


def draw(rows):
    return np.random.default_rng(0).integers(-9, 9, (rows, 16)).astype(np.float32)


@pytest.fixture
def planned(monkeypatch):
    """The runs of launches so far that were cut, with every temporary taken as large."""
    found, plan = [], strips.Strips.plan
    monkeypatch.setattr(strips, "LARGE_BYTES", 0)
    monkeypatch.setattr(strips, "STRIP_BYTES", 20_000)
    monkeypatch.setattr(strips.Strips, "plan", lambda *all: found.append(all[0]) or plan(*all))
    return found


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", [*IN_STRIPS, *WHOLE])
def test_strips_change_no_result(planned, backend, name):
    function, ours, theirs = (IN_STRIPS | WHOLE)[name], draw(1009), draw(1009)
    program = hf.compile(hf.jit(function).trace(ours), backend=backend)
    np.testing.assert_array_equal(program(ours), function(theirs))
    np.testing.assert_array_equal(ours, theirs)
    assert bool(planned) == (name in IN_STRIPS)


@pytest.mark.parametrize("backend", BACKENDS)
def test_dynamic_rows_into_a_given_array(planned, backend):
    program = hf.compile(hf.jit(nearest).trace("f32[n, 16]"), backend=backend)
    for rows in 0, 1, 2, 500, 1009:
        program(draw(rows), out=(out := np.full(rows, -1)))
        np.testing.assert_array_equal(out, nearest(draw(rows)))
    assert len(planned) == 3


def test_a_view_that_leaves_its_buffer_is_still_refused(planned):
    text = str(hf.run_passes(hf.jit(nearest).trace(draw(1009)), "lower-to-cpu"))
    with pytest.raises(hf.HFusionError, match="this view leaves its 16144 elements"):
        hf.compile(text.replace("at 0 strides [16, 0, 1]", "at 1 strides [16, 0, 1]"))(draw(1009))
    assert planned


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_matrix_of_distances_is_never_whole(backend):
    x, jitted = draw(200_000), hf.jit(nearest, backend=backend, threads=2)
    jitted(x)
    tracemalloc.start()
    found = jitted(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200_000 * 64 * 4 // 3
    np.testing.assert_array_equal(found[::97], nearest(x[::97]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_cast_under_a_stencil_is_not_stored(backend):
    def blur(image):
        return smoothed(image.astype(np.float32))

    module = hf.jit(blur).trace(image := draw(1009).astype(np.int8))
    assert str(hf.run_passes(module, "lower-to-cpu")).count("vec.launch") == 1
    np.testing.assert_array_equal(hf.compile(module, backend=backend)(image), blur(image))
