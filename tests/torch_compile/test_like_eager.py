"""The compiled function gives eager's answer, in eager's memory, or eager's type of error."""

import math

import pytest

import hfusion_py as hf

torch = pytest.importorskip("torch")

import driver  # noqa: E402
import torch_chains  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from hfusion_py.torch import backend, capture  # noqa: E402

F = torch.nn.functional
EXACT = {"rtol": 0, "atol": 0, "equal_nan": True}


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def reasons(function, *args):
    return {why for whys in capture(function, args).to_dict()["reasons"].values() for why in whys}


def same_memory(function, arguments, calls, **options):
    """Values, strides, offsets, storage sizes and aliasing, with one compiled function."""
    ours = compiled(function, **options)
    for call in calls:
        got, wanted = (torch_chains.observe(one, arguments, call) for one in (ours, function))
        assert not wanted["error"]
        assert not torch_chains.differences(got, wanted, 1e-6), got["error"]


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_chains(first):
    failures = driver.soak(torch_chains.draw, torch_chains.check, range(first, first + 10))
    assert not [*map(str, failures)]


def written_then_addressed(a, b):
    new = b + 1
    a.copy_(new)
    return [new.as_strided((2,), (1,), 1) * 2]


def written_then_viewed(a, b):
    new = b + 1
    a.copy_(new)
    return [new.view(torch.int16).view(-1).cummax(0)[0]]


def dropped_out_and_written(a, b):
    kept = F.dropout(a, 0.5, training=False)
    return [kept.add_(b)]


MEMORY = {
    "view of a cloned slice": lambda a, b: [(a + 1)[2:].clone().view(-1)],
    "view of a dropout": lambda a, b: [
        F.dropout((a @ b)[1:], 0.1, False).view(2, -1) @ b.view(8, 2)[:6]
    ],
    "cloned row": lambda a, b: [(a @ b)[-1].clone()],
    "cloned prefix": lambda a, b: [(a @ b)[:1].clone()],
    "clone beside its source": lambda a, b: [(c := a @ b).clone(), c, c.clone()],
    "clone that aligns": lambda a, b: [a.view(-1)[:8].clone().view(torch.int64) + 1],
    "equal views": lambda a, b: [(c := a + b).mT, c.mT],
    "written, then addressed": written_then_addressed,
    "written, then viewed": written_then_viewed,
    "dropout is its input": dropped_out_and_written,
}


@pytest.mark.parametrize("name", MEMORY)
def test_copies_and_views(name):
    def arguments(offset):
        a = torch_chains.numbers(20)[offset : offset + 16].view(4, 4)
        return a, torch_chains.numbers(4, 4), torch.zeros(1)

    same_memory(lambda a, b, _: MEMORY[name](a, b), arguments, [(0,), (3,)])


def half_written(a, *_):
    half = a.chunk(2)[1]
    half[:, ::2] *= 2
    return [half]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        half_written,
        lambda a, *_: [a.add_(1).chunk(2)[1]],
        lambda a, *_: [a.copy_(a.flip(0)).as_strided((2,), (1,), 2) + 1],
    ],
)
def test_a_written_input_that_is_part_of_its_storage(function, dynamic):
    def arguments(skipped, gap):
        a = torch_chains.numbers(4 + skipped, 6 + gap)[skipped:, gap:]
        return a, torch.zeros(1), torch.zeros(1)

    same_memory(function, arguments, [(0, 0), (1, 0), (1, 3)], dynamic=dynamic)


def test_a_copy_between_torchs_ops_is_no_region():
    assert not capture(lambda x: (x @ x).clone() @ x, (torch.ones(3, 3),)).regions


def test_the_copy_of_a_custom_ops_buffer_is_kept():
    workspace = torch.zeros(3)

    @torch.library.custom_op("hfusion_tests::staged", mutates_args=())
    def staged(x: torch.Tensor) -> torch.Tensor:
        return workspace.copy_(x)

    staged.register_fake(torch.empty_like)
    function = compiled(lambda x: staged(x).clone())
    first, second = function(torch.ones(3)), function(torch.zeros(3))
    assert (first.sum(), second.sum()) == (3, 0)


def advance(new, old, _):
    new.copy_(old * 2)
    return [old + 1]


@pytest.mark.parametrize("starts", [(8, 1, 3, 8), (1, 3, 8, 0)])
@pytest.mark.parametrize("step", [1, 2])
def test_inputs_that_overlap_in_some_calls(starts, step):
    def arguments(start):
        pool = torch_chains.numbers(40)[::step]
        return pool[start : start + 8], pool[:8], torch.zeros(1)

    same_memory(advance, arguments, [(start,) for start in starts])


def test_neighbouring_inputs_stay_fused():
    pool = torch.ones(16)
    assert not reasons(advance, pool[:8], pool[8:], None)
    assert reasons(advance, pool[:8], pool[7:15], None)


def test_a_misaligned_input_is_updated():
    x = torch.frombuffer(bytearray(4 * 4099), dtype=torch.float32, offset=1, count=4096)
    compiled(lambda x: x.add_(2))(x)
    assert x.clone().eq(2).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        lambda x: F.channel_shuffle(x, 2),
        lambda x: F.logsigmoid(x),
        lambda x: F.group_norm(x, 2, x[0, :, 0, 0], x[1, :, 0, 0]),
        lambda x: F.batch_norm(x.flatten(2), None, None, training=True),
    ],
)
def test_decompositions_keep_eagers_strides(function):
    x = torch.randn(2, 4, 4, 4).to(memory_format=torch.channels_last)
    assert_close(compiled(function)(x), function(x), check_stride=True)


def with_numbers(x, y, number):
    alone = torch.full((), 0.3)
    return [
        *(x + number, x - number, number - x, x * number, x / number, x % number, x > number),
        *(x + alone, alone * x, x * alone, alone / x, x.hypot(alone), x.add(y, alpha=0.3)),
        *(x.div(by, rounding_mode="trunc") for by in (0.1, y)),
        x.logit(1e-6),
    ]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_numbers_with_16_bit_tensors(dtype, dynamic):
    args = (torch.arange(-64, 64) / 10).to(dtype), torch.randn(128).to(dtype), 0.1
    assert_close(compiled(with_numbers, dynamic=dynamic)(*args), with_numbers(*args), **EXACT)


@pytest.mark.parametrize("name", ["numpy", "native"])
def test_long_scans_do_not_drift(name):
    def scans(x):
        return x.cumsum(0), x.T.contiguous().cumsum(1), (1 + x / 9999).cumprod(0)

    x = torch.full((20000, 3), 0.3)
    assert_close(compiled(scans, options={"backend": name})(x), scans(x))
    assert all(hf.emit_ascendc(region) for region in capture(scans, (x,)).regions)


@pytest.mark.parametrize(("dim", "alpha"), [(0, 1), (1, 1), (2, 1), (0, 2)])
def test_a_16_bit_index_add_sums_as_eager_does(dim, alpha):
    def add(x, index, source):
        return x.index_add(dim, index, source, alpha=alpha)

    source = torch.rand(2000, 3, 3).movedim(0, dim).contiguous().bfloat16()
    args = torch.zeros(3, 3, 3).bfloat16(), torch.randint(3, (2000,)), source
    assert_close(compiled(add)(*args), add(*args))


def test_norms_of_constant_rows():
    def norms(x):
        rows, one = x[:, None], x[0, :1] ** 0
        return [
            *(
                F.layer_norm(x, x.shape[1:], eps=1e-12),
                F.group_norm(rows, 1, one * 3, one * 0, 1e-12),
            ),
            *(
                F.instance_norm(rows, eps=1e-12),
                F.batch_norm(x.T, None, None, training=True, eps=1e-12),
            ),
            *(x.var(1), x.std(1), torch.var_mean(x, 1)[1] - x[:, 0]),
        ]

    x = (torch.randn(20, 1) * 100).repeat(1, 777)
    assert not any(result.any() for result in compiled(norms)(x))
    assert not reasons(norms, x)


def test_a_variance_that_overflows_is_infinite():
    x = torch.tensor([[1e30, 3e30, -7e29], [1, math.nan, 2]])
    assert_close(compiled(lambda x: x.var(1))(x), x.var(1), equal_nan=True)


def test_ranges():
    def rounded(x):
        ranges = torch.arange(-50, 50, 0.01), torch.arange(999, dtype=torch.bfloat16)
        return [x + one for one in (*ranges, torch.linspace(-900, 901, 777))]

    def exact(x):
        return x + torch.arange(-9, 9, 0.25), x + torch.arange(200, dtype=torch.bfloat16)

    for function in (rounded, exact):
        assert_close(compiled(function)(torch.zeros(())), function(torch.zeros(())), **EXACT)
    assert not reasons(exact, torch.zeros(()))


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return error


INDEXING = {
    "index": lambda x, i: x[i],
    "index, partly used": lambda x, i: x[i][:1] + 1,
    "embedding, partly used": lambda x, i: x.add_((F.embedding(i, x) * 2)[0]),
    "gather, partly used": lambda x, i: x.gather(1, i[None])[:, 0] + 1,
    "index_put": lambda x, i: x.index_put((i,), x[:2]),
    "take": lambda x, i: x[0].take(i),
    "embedding": lambda x, i: F.embedding(i, x),
    "index_select": lambda x, i: x.index_select(1, i),
    "index_select of empty slices": lambda x, i: x[:0].index_select(1, i),
    "embedding of empty rows": lambda x, i: F.embedding(i, x[:0].T),
    "index_add": lambda x, i: x.index_add_(0, i, x[:2] * 2),
    "index_copy": lambda x, i: x.index_copy_(1, i, x[:, :2] * 2),
    "index_fill": lambda x, i: x.index_fill_(0, i, 5),
    "index_add, overwritten": lambda x, i: x.index_add_(0, i, x[:2] * 2).copy_(i[0]),
    "gather": lambda x, i: x.gather(1, i[None]),
    "scatter": lambda x, i: x.scatter_(1, i[None], 5),
    "scatter_add": lambda x, i: x.scatter_add(1, i[None], x),
    "one_hot": lambda x, i: x.add_(F.one_hot(i, 4).sum(0)),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:2], i),
    "multi_margin_loss": lambda x, i: F.multi_margin_loss(x[:2], i),
    "max_unpool": lambda x, i: F.max_unpool2d(x[:2, :1, None], i.flip(0).view(2, 1, 1), 2),
}


@pytest.mark.parametrize("name", INDEXING)
def test_indices_out_of_range(name):
    function, ours = INDEXING[name], compiled(INDEXING[name])
    for index in (2, -1, 4, -5):
        x, i = torch.randn(4, 4), torch.tensor([0, index])
        before = x.clone()
        wanted, got = outcome(function, x.clone(), i), outcome(ours, x, i)
        if not isinstance(wanted, Exception):
            assert_close(got, wanted)
            continue
        assert isinstance(got, type(wanted)), (index, got)
        assert name.startswith(("index_select", "index_add")) or isinstance(
            got, IndexError
        ) == isinstance(wanted, IndexError)
        assert torch.equal(x, before)


DIVISIONS = {
    "floor": lambda x, y: x // y,
    "trunc": lambda x, y: x.div(y, rounding_mode="trunc"),
    "remainder": lambda x, y: 7 % y + x % y,
    "fmod": lambda x, y: x.fmod(y),
    "in place": lambda x, y: x.floor_divide_(y),
    "by a size": lambda x, y: x // (y.shape[0] - 3),
    "with gradients": lambda x, y: (x % y) * torch.ones(1, requires_grad=True).exp(),
}


@pytest.mark.parametrize("name", DIVISIONS)
def test_integer_division_by_zero(name):
    function = DIVISIONS[name]
    ours = torch.compile(function, backend=backend, dynamic=True)
    x, y = torch.tensor([7, -7, 9, 0, 5]), torch.tensor([2, 2, -4, 3, 1])
    assert_close(ours(x.clone(), y), function(x.clone(), y))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        ours(x := torch.tensor([7, 8, 9]), torch.tensor([2, 0, 1]))
    assert x.tolist() == [7, 8, 9]


def test_a_constant_divisor_needs_no_check():
    assert not reasons(lambda x: x // 3 + x % x.shape[0] + x / x, torch.arange(4))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.long() // 0,
        lambda x: x.byte() % 256,
        lambda x: x.long() ** -1,
        lambda x: x.half().masked_fill(x > 0, -1e9),
        lambda x: x.half().clamp(max=1e9),
        lambda x: torch.full_like(x, 300, dtype=torch.uint8),
        lambda x: F.pad(x.char(), (1, 1), value=-200),
        lambda x: F.binary_cross_entropy(x * 2, x),
    ],
)
def test_other_errors_of_eager(function):
    for one in (function, compiled(function)):
        with pytest.raises(RuntimeError):
            one(torch.ones(3))


def test_the_gradient_of_batch_norm_with_update():
    def norm(x, *statistics):
        return torch.ops.aten._batch_norm_with_update(x, *statistics, 0.1, 1e-5)[0]

    def gradient(function):
        statistics = [torch.ones(3, dtype=x.dtype) for _ in range(4)]
        return torch.autograd.grad(function(x, *statistics), x, weights)

    x, weights = (torch.randn(4, 3, 5).bfloat16().requires_grad_() for _ in range(2))
    assert_close(gradient(compiled(norm)), gradient(norm), rtol=0.05, atol=0.05)


def test_modes():
    for mode in ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"):
        assert compiled(lambda x: x + 1, mode=mode)(torch.ones(1)) == 2
    with pytest.raises(Exception, match="did you mean 'max-autotune'"):
        compiled(lambda x: x + 1, mode="max-autotun")(torch.ones(1))


def test_capture_counts_what_a_graph_break_leaves():
    @torch.compiler.disable
    def untraced(x):
        return x.exp().exp().view(-1)

    def function(x):
        return untraced(x + 1) * 2

    found = capture(function, (torch.ones(2, 2),))
    assert (found.to_dict()["fused"], found.to_dict()["left"]) == (2, {"aten.exp.default": 2})
    line = function.__code__.co_firstlineno - 2
    assert f"graph break\n    test_like_eager.py:{line}" in str(found)


def test_flattened_patches_of_a_dynamic_image():
    def function(image):
        return F.gelu(F.unfold(image[None], 2, 1, 1, (1, 2)).flatten())

    ours = torch.compile(function, backend="hfusion", dynamic=True)
    for shape in (4, 6), (6, 6), (7, 9):
        image = torch.randn(shape)
        assert_close(ours(image), function(image))
