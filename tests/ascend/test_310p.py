"""The 310P moves only whole blocks. The model stops at a byte past an array, or of another core."""

import numpy as np
import pytest
from support.programs import Dim, Writer
from support.vec_programs import Checked, draw

import hfusion_py as hf

CHIP = "ascend310p"
pytestmark = pytest.mark.filterwarnings("ignore::hfusion_py.errors.HFusionWarning")


def test_any_length_ends_on_its_last_byte():
    w = Writer()
    x, n, total = (w.arg(element, (1,), (True,)) for element in ("f16", "i8", "f16"))
    results = [w.apply("sign", x), w.apply("vnot", n), w.store(x, total, "add")]
    check = Checked(w, results, CHIP, tile=512)
    for length in 1, 15, 17, 31, 33, 513, 512 * 9 + 1, 512 * 40 + 31:
        x, total = draw("f16", (length,)), -draw("f16", (length,), 1)
        check(x, draw("i8", (length,)), total)
    assert (
        hf.profile(w.text(*results), x, x.astype("i1"), total, target=CHIP).to_dict()["cores"] == 8
    )


def test_rows_of_any_width_with_a_result_for_each():
    w = Writer()
    x, row = w.arg("f32", (4, 5), (True, True)), w.arg("f32", (5,), (True,))
    y = w.apply("add", x, w.broadcast(row, w.dims(x), [0]))
    top = w.reduce("maximumf", y, [1])
    chosen = w.apply("select", w.apply("veq", y, w.broadcast(top, w.dims(x), [1])), x, y)
    check = Checked(w, [chosen, top, w.reduce("addf", x, [0])], CHIP)
    for rows, columns in (1, 1), (700, 3), (301, 13), (17, 3001), (3, 30_001):
        check(draw("f32", (rows, columns)), draw("f32", (columns,)))


def test_strided_and_transposed_views():
    w = Writer()
    x = w.arg("f16", (45, 70))
    sparse = w.slice(x, [Dim(1), Dim(2)], [Dim(15), Dim(23)], [Dim(3), Dim(3)])
    inserted = w.insert(sparse, w.apply("mul", x, x), [Dim(0), Dim(1)], [Dim(2), Dim(2)])
    Checked(w, [w.transpose(x, [1, 0]), inserted], CHIP, tile=1024)()


def test_the_three_forms_of_power():
    module = hf.jit(lambda x, y: (x**y, x**2.5, 1.5**y)).trace("f32[?]", "f32[?]")
    x, y = np.linspace(0.1, 9, 5003, dtype="f4"), np.linspace(-3, 3, 5003, dtype="f4")
    results = hf.compile(module, backend="ascendc-sim", target=CHIP)(x, y)
    np.testing.assert_allclose(results, (x**y, x**2.5, 1.5**y), rtol=1e-5)


def test_what_it_lacks_is_refused_at_the_line():
    with pytest.raises(hf.HFusionError, match=r"test_310p.py:\d+.*no DMA for the few bytes"):
        hf.emit_ascendc(hf.jit(lambda x, i: x[i]).trace("f32[9, 4]", "i32[5]"), target=CHIP)
