import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.backends.numpy import executor
from hfusion_py.report import page

T, ROW = "tensor<64x32xf32>", "tensor<32xf32>"
TWO_KERNELS = f"""func.func @f(%x: {T}) -> tensor<64xf32> {{
  %zeros = arith.constant dense<0.0> : {ROW}
  %e = math.exp %x : {T}
  %sum = linalg.reduce {{ arith.addf }} ins(%e : {T}) outs(%zeros : {ROW}) dimensions = [0]
  %wide = linalg.broadcast ins(%sum : {ROW}) outs(%x : {T}) dimensions = [0]
  %part = arith.divf %x, %wide : {T}
  %init = arith.constant dense<0.0> : tensor<64xf32>
  %y = linalg.reduce {{ arith.addf }} ins(%part : {T}) outs(%init : tensor<64xf32>) dimensions = [1]
  return %y : tensor<64xf32>
}}"""


def chain(count, type="tensor<1000xf32>", op="math.exp"):
    lines = [f"%{n + 1} = {op} %{n} : {type}" for n in range(count)]
    body = "\n".join([*lines, f"return %{count} : {type}"])
    return f"func.func @f(%0: {type}) -> {type} {{\n{body}\n}}"


def separate(count):
    """That many kernels, since no two have one shape."""
    types = [f"tensor<{n + 2}xf32>" for n in range(count)]
    arguments = ", ".join(f"%x{n}: {type}" for n, type in enumerate(types))
    body = "\n".join(f"%{n} = math.exp %x{n} : {type}" for n, type in enumerate(types))
    results, listed = ", ".join(f"%{n}" for n in range(count)), ", ".join(types)
    return f"func.func @f({arguments}) -> ({listed}) {{\n{body}\nreturn {results} : {listed}\n}}"


def test_kernels_lines_and_boundaries(shell):
    facts = json.loads(shell("hfusion explain - --json", TWO_KERNELS).out)
    assert [kernel["lines"] for kernel in facts["kernels"]] == [
        {"<stdin>": [3, 4]},
        {"<stdin>": [5, 6, 8]},
    ]
    (boundary,) = facts["boundaries"]
    assert (boundary["location"], boundary["kernel"]) == ("<stdin>:4:10", "f_0")
    text = shell("hfusion explain -", TWO_KERNELS).out
    assert f"<stdin>:4:10: {boundary['reason']}" in text
    assert text == f"{hf.explain(hf.parse(TWO_KERNELS, filename='<stdin>'))}\n"


def test_bytes_before_and_after_fusion():
    facts = hf.explain(chain(5)).to_dict()
    assert (facts["bytes_unfused"], facts["bytes_fused"], facts["sample"]) == (40000, 8000, None)
    facts = hf.explain(chain(5, "tensor<?xf32>")).to_dict()
    assert (facts["bytes_unfused"], facts["kernels"][0]["bytes_read"]) == (None, None)
    assert facts["sample"] == {"size": 1024, "bytes_unfused": 40960, "bytes_fused": 8192}


@pytest.mark.parametrize("target", ["cpu", "ascend910b", "ascend950"])
def test_a_tile_is_no_larger_than_its_kernel(target):
    (kernel,) = hf.explain(chain(3, "tensor<3x7xf32>"), target=target).to_dict()["kernels"]
    assert kernel["tile_elements"] == 21


@pytest.mark.parametrize("type", ["tensor<1000xf16>", "tensor<1000000xf16>", "tensor<?xf16>"])
def test_numpys_scratch_is_what_a_run_takes(monkeypatch, type):
    taken, carved = [], executor.scratch.carved
    monkeypatch.setattr(
        executor.scratch, "carved", lambda *args: taken.append(args[1]) or carved(*args)
    )
    text = chain(3, type, "math.erf")
    hf.compile(text, backend="numpy")(np.zeros(1000 if "<1000x" in type else 1000000, np.float16))
    (kernel,) = hf.explain(text, backend="numpy").to_dict()["kernels"]
    assert kernel["scratch_bytes"] == pytest.approx(max(taken), rel=0.1 * ("?" in type), abs=1024)
    assert max(taken) > 0


def test_the_ub_map_scalar_loops_and_caveats(shell):
    formula = "-e 'y = x ** x; z = n ** n; y, z' --arg 'x: f32[99999]' --arg 'n: i64[99999]'"
    line = f"hfusion explain {formula} --target ascend910b"
    power, product = json.loads(shell(f"{line} --json").out)["kernels"]
    assert power["scratch_bytes"] == sum(buffer["bytes"] for buffer in power["buffers"])
    assert power["usable_bytes"] / 2 < power["scratch_bytes"] <= power["usable_bytes"]
    assert (power["scalar_loops"], product["scalar_loops"]) == (0, 1)
    text = shell(line).out
    assert all(word in text for word in ("xQueue", "scalar loops", "Power:", "an estimate"))


def test_a_large_program_still_fits_one_screen():
    lines = str(hf.explain(separate(100))).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100
    assert "84 more kernels" in lines[-1]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def classes(self, tag):
        return [attributes.get("class") for name, attributes in self.tags if name == tag]


def test_the_page_colours_ops_by_kernel_and_stands_alone():
    shown = Page(hf.explain(TWO_KERNELS, target="ascend910b").to_html())
    assert shown.classes("g") == ["outside", "k0", "k0", "k1", "k1", "outside"]
    assert sorted(shown.classes("path")) == ["memory"] * 4 + ["tile"] * 2
    assert shown.classes("div").count("free") == 2
    assert not any({"src", "href"} & set(attributes) for _, attributes in shown.tags)


def test_the_users_names_stay_text(shell):
    Path("<i>.mlir").write_text(TWO_KERNELS.replace("@f", '@"<script>$title</script>"'))
    shell("hfusion explain '<i>.mlir' --html -o page.html")
    shown = Page(Path("page.html").read_text("utf-8"))
    assert not {"script", "i"} & {tag for tag, _ in shown.tags}
    assert "<script>$title</script>_0" in shown.text
    assert "<i>.mlir:4:10" in shown.text


def test_a_large_graph_is_drawn_by_kernel(monkeypatch):
    monkeypatch.setattr(page, "_MOST_NODES", 5)
    assert Page(hf.explain(TWO_KERNELS).to_html()).classes("g") == [
        "outside",
        "k0",
        "k1",
        "outside",
    ]
    assert "too large" in hf.explain(separate(3)).to_html()


@pytest.mark.parametrize(
    ("function", "shape", "size"),
    [
        (lambda x: np.exp(x) * x, "?, 1000", 3),
        (lambda x: np.exp(x) * x, "?, 1000", 500),
        (lambda x: x / x.sum(-1, keepdims=True), "?, 768", 40),
        (lambda x: x.max(-1), "?, 200000", 1),
    ],
)
def test_at_a_given_size_the_cores_and_time_are_the_profilers(function, shape, size):
    module = hf.jit(function).trace(f"f32[{shape}]")
    x = np.ones((size, int(shape[3:])), np.float32)
    (kernel,) = hf.explain(module, target="ascend910b", size=size).to_dict()["kernels"]
    profile = hf.profile(module, x).to_dict()
    assert (kernel["cores"], kernel["bytes_read"]) == (profile["cores"], x.nbytes)
    assert kernel["estimated_microseconds"] == pytest.approx(profile["time_us"], rel=0.25)


def test_tiny_bursts_are_priced_and_named(shell):
    def report(formula):
        line = f"hfusion explain -e '{formula}' --arg 'x: f16[?, 16384]' --target ascend910b"
        return shell(f"{line} --size 2048").out, json.loads(shell(f"{line} --size 2048 --json").out)

    (text, strided), (plain, dense) = report("-x[:, ::256]"), report("-x[:, :64]")
    assert "the load moves 2 bytes at a time" in text
    assert "bursts" not in plain
    times = [facts["kernels"][0]["estimated_microseconds"] for facts in (strided, dense)]
    assert times[0] > 2 * times[1]


def test_the_page_and_a_profile_have_a_timeline():
    text = chain(3, "tensor<1000xf32>")
    profile = hf.profile(text, np.ones(1000, np.float32))
    for html in hf.explain(text, target="ascend910b").to_html(), profile.to_html():
        shown = Page(html)
        assert shown.classes("svg").count("timeline") == 1
        assert all(pipe in shown.text for pipe in ("load", "vector", "store"))
