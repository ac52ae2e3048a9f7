"""Each ATen rule against torch, on the sample inputs of torch's own tests."""

import os
import re
from functools import partial

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten  # noqa: E402

from hfusion_py.torch.backends import run_program  # noqa: E402
from hfusion_py.torch.decompositions import decompositions  # noqa: E402
from hfusion_py.torch.graphs import compile_graph  # noqa: E402
from hfusion_py.torch.rules import RULES, Kind, rule_for  # noqa: E402

SAMPLES = int(os.environ.get("HFUSION_TORCH_SAMPLES", "3"))
"""For each op and dtype, beside one 0-d sample and one empty one."""
BACKEND = os.environ.get("HFUSION_TORCH_BACKEND", "numpy")
DTYPES = (torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool)

# The OpInfos that reach a rule, where they are not just those of the same name.
INFOS = {
    **{
        name: f"nn.functional.{name.strip('_').removesuffix('_with_indices')}"
        for stem in (
            "avg_pool?",
            "_adaptive_avg_pool?",
            "adaptive_max_pool?",
            "max_pool?_with_indices",
        )
        for name in (stem.replace("?", "2d"), stem.replace("?", "3d"))
    },
    "im2col": "nn.functional.unfold",
    "_log_softmax": "log_softmax",
    "_softmax": "softmax",
    "_to_copy": "to half long",
    "embedding": "nn.functional.embedding",
    **dict.fromkeys(("grid_sampler_2d", "grid_sampler_3d"), "nn.functional.grid_sample"),
    "index": "__getitem__",
    **{
        name: f"nn.functional.{name}"
        for name in ("gelu", "leaky_relu", "mish", "relu", "silu", "softplus")
    },
}
# Those that have none, or none with defined values.
CALLS = {
    "__lshift__": lambda x: x.long() << 2,
    "__rshift__": lambda x: x.long() >> 1,
    "alias": torch.ops.aten.alias,
    "copy": lambda x: torch.ops.aten.copy(x.T, x[:, 0].long()),
    "copy_": lambda x: x.copy_(x.flip(0)),
    "empty": lambda x: torch.empty(0, 3),
    "empty_permuted": lambda x: torch.empty_permuted((0, 2), (1, 0)),
    "empty_strided": lambda x: torch.empty_strided((0, 2), (1, 1)),
    "gelu_backward": lambda x: torch.ops.aten.gelu_backward(x, x - 6, approximate="tanh"),
    "mish_backward": lambda x: torch.ops.aten.mish_backward(x, x - 6),
    "lift_fresh_copy": lambda x: x + torch.tensor([1, 2, 3, 4]),
    "prims.convert_element_type": lambda x: torch.ops.prims.convert_element_type(x, torch.int8),
    "prims.fma": lambda x: torch.ops.prims.fma(x, x, x),
    "prims.iota": lambda x: torch.ops.prims.iota(
        5, start=3, step=-2, dtype=torch.int32, device="cpu", requires_grad=False
    ),
}
WITH_WINDOWS = re.compile(r".*pool.*_backward|unfold_backward|col2im|convolution.*|.*_pad[123]d.*")
"""test_windows.py has these."""
OPS = sorted({name if name.startswith("prims") else name.split(".")[1] for name in RULES})


def compare(function, tensors, op):
    """Whether the op was fused. The results must have torch's values, dtypes and strides."""

    rules = [rule for name, rule in RULES.items() if op in (name, *name.split(".")[1:2])]
    is_view = rules[0].kind is Kind.VIEW

    def on_values(*tensors):
        # A view reaches a region only through an op that reads it.
        return [t * 1 if is_view else t for t in tree_leaves(function(*tensors))]

    graph = make_fx(
        torch.func.functionalize(on_values), decompositions(), "fake", _allow_non_fake_inputs=True
    )(*tensors)
    graph.graph.eliminate_dead_code()
    promised = [node.meta["val"] for node in graph.graph.output_node().args[0]]
    fused = []

    def runner(region):
        fused.extend(region.nodes)
        fused.extend(view for view in graph.graph.nodes if getattr(view.target, "is_view", False))
        return run_program(region, backend=BACKEND)

    compiled = compile_graph(graph, runner, {"cpu"})
    originals = [t.clone() for t in tensors]
    got, expected = compiled(list(tensors)), on_values(*originals)
    tolerance = (
        {"rtol": 3e-2, "atol": 3e-2} if torch.bfloat16 in {t.dtype for t in expected} else {}
    )
    if not tolerance and any(t.is_floating_point() for t in expected):
        tolerance = {"rtol": 2e-5, "atol": 2e-5}
    for ours, theirs, example in zip(got, expected, promised, strict=True):
        limits = tolerance if theirs.is_floating_point() else {}
        torch.testing.assert_close(ours, theirs.to(example.dtype), equal_nan=True, **limits)
        strides = zip(ours.shape, ours.stride(), example.stride(), strict=True)
        assert not ours.numel() or all(size == 1 or a == b for size, a, b in strides)
    torch.testing.assert_close(list(tensors), originals, equal_nan=True)
    return any(rule_for(node) in rules for node in fused)


def chosen(samples):
    """Spread over them all. Every other one is not contiguous."""

    def first(test):
        return [s for s in samples if torch.is_tensor(s.input) and test(s.input)][:1]

    spread = samples[:: -(-len(samples) // SAMPLES) or 1]
    picked = [*spread, *first(lambda t: not t.dim()), *first(lambda t: not t.numel())]
    return [s.noncontiguous() if n % 2 else s for n, s in enumerate(dict.fromkeys(picked))]


def as_function(info, sample):
    flat, tree = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [n for n, leaf in enumerate(flat) if torch.is_tensor(leaf)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, options = tree_unflatten([given.get(n, v) for n, v in enumerate(flat)], tree)
        results = info.op(first, *args, **options)
        # Among equal elements, which one torch picks is not defined.
        is_stable = info.name not in ("sort", "topk") or options.get("stable")
        return results if is_stable else results[0]

    return function, [flat[n] for n in places]


@pytest.mark.parametrize("op", [op for op in OPS if not (op in CALLS or WITH_WINDOWS.match(op))])
def test_on_torchs_samples(op):
    names, fused = INFOS.get(op, op).split(), False
    for info in (info for info in op_db if info.name in names):
        for dtype in (dtype for dtype in DTYPES if dtype in info.supported_dtypes("cpu")):
            if "grid_sample" in op and dtype == torch.bfloat16:
                continue  # torch rounds the coordinates to bf16 at each step.
            for sample in chosen(list(info.sample_inputs("cpu", dtype))):
                function, tensors = as_function(info, sample)
                try:
                    fused |= compare(function, tensors, op)
                except torch._subclasses.fake_tensor.DynamicOutputShapeException:
                    continue
                except Exception as error:
                    error.add_note(f"{info.full_name} on {sample.summary()}")
                    raise
    assert fused


@pytest.mark.parametrize("op", CALLS)
def test_ops_that_have_no_samples(op):
    assert compare(CALLS[op], [torch.arange(12.0).reshape(3, 4)], op)


BINARY = ("add", "mul", "div", "pow", "remainder", "maximum", "lt", "eq", "logical_and", "where")
PAIRS = (
    (torch.int64, torch.float16),
    (torch.bfloat16, torch.float16),
    (torch.uint8, torch.int8),
    (torch.bool, torch.int32),
    (torch.bfloat16, torch.float64),
)


@pytest.mark.parametrize("op", BINARY)
def test_mixed_dtypes(op):
    function = getattr(torch, op)
    function = partial(function, torch.tensor([True, False, True])) if op == "where" else function
    numbers = () if op in ("maximum", "logical_and") else (3, 0.1)

    def mixtures(x, y):
        return [function(x, other) for other in (y, y[1], *numbers)]

    for first, second in PAIRS:
        x, y = torch.tensor([0.1, 200, 7]).to(first), torch.tensor([2, 3, 1]).to(second)
        assert compare(mixtures, [x, y], op)
