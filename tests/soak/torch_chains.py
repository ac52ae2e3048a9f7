"""Random torch functions under `torch.compile`, with eager torch as the oracle.

A function chains slices, views, copies, writes and ops that stay with torch. It is called twice:
the second time its arguments have another size, lie elsewhere in their storage, or overlap. Each
call must give eager's values, gradients, strides, storage offsets, storage sizes and aliasing, or
eager's type of error. What torch's own `aot_eager` backend also gets wrong is counted apart.

    python tests/soak/torch_chains.py --count 1500
"""

import logging
import re
import sys
import warnings
from functools import partial
from unittest.mock import patch

import driver
import torch
from driver import Skipped

import hfusion_py as hf
from hfusion_py.torch import backend, matmuls

# In a template: x and y are tensors, d and e axes of x, k a small number, and i indices.
SLICES = [
    *("{x}[{k}:]", "{x}[{k}:]", "{x}[:-{k}]", "{x}[{k}]", "{x}[-1]", "{x}.chunk(2, {d})[1]"),
    *("{x}.unbind({d})[1]", "{x}.narrow({d}, 1, {k})", "{x}[..., {k}:]", "{x}[..., ::2]"),
    *("{x}[:, {k}]", "{x}[1:, :-1]", "{x}[{k}::2]"),
]
VIEWS = [
    *("{x}.transpose({d}, {e})", "{x}.mT", "{x}.movedim({d}, 0)", "{x}.unsqueeze({d})"),
    *("{x}.view(-1)", "{x}.view(2, -1)", "{x}.reshape(-1, 2)", "{x}.flatten()", "{x}.squeeze()"),
    *("{x}.view({x}.shape)", "{x}.unflatten(-1, (2, -1))", "{x}.expand(2, *{x}.shape)"),
    *("{x}.detach()", "{x}[:0]"),
]
COPIES = [
    *("{x}.clone()", "{x}.clone()", "{x}.contiguous()", "{x}.to({x}.dtype, copy=True)"),
    *("{x}.clone(memory_format=torch.contiguous_format)", "{x}.double()", "{x}.float()"),
    *("F.dropout({x}, 0.5, training=False)", "{x}.bfloat16()"),
]
FUSED = [
    *("{x} + {k}", "{x} + {k}", "{x} * 2", "{x} - {y}", "{x} * {y}", "{x}.relu()", "{x}.flip({d})"),
    *("{x}.sum({d})", "{x}.amax({d}, keepdim=True)", "{x}.cumsum({d})", "{x}.roll({k}, {d})"),
    *("torch.cat([{x}, {y}], {d})", "torch.where({x} > 0, {x}, {y})", "torch.zeros_like({x})"),
    *("{x}[{i}]", "{x}.index_select({d}, {i})", "F.pad({x}, (1, {k}))", "{x} - 0.1 > 0"),
    *("{x}.long() // {y}.long()", "{x}.long() % {k}"),
    *("{x}.cummax({d})[0]", "{x}.cummin({d})[0]", "{x}.cummax({d})[1]", "{x}.cummin({d})[1]"),
    *("{x}.long().gcd({y}.long())", "{x}.int().lcm({y}.int())", "F.leaky_relu({x}, 0.5)"),
    *("torch.bucketize({x}, torch.arange(-3, 4))", "{x}.sort(dim={d}, stable=True)[0]"),
    "{x}.detach().topk({k}, {d})[0]",  # torch does not say which of a tie gets the gradient.
]
FUSED += [
    *("{x}.diagonal()", "{x}.unfold({d}, 2, 2)", "{x}.unfold({d}, 3, 1).sum(-1)"),
    *("F.max_pool1d({x}, 3, 2, 1)", "F.max_pool2d({x}[None], 2, 1, 1, 2, return_indices=True)[1]"),
    *("F.max_pool2d({x}[None], 3, (2, 3), 1, ceil_mode=True)[0]", "F.avg_pool1d({x}, 4, 2, 1)"),
    *("F.avg_pool2d({x}[None], 3, 2, 1, divisor_override=2)[0]", "F.adaptive_max_pool1d({x}, 3)"),
    *("F.pad({x}, (2, 1), 'reflect')", "F.pad({x}[None], (1, 3, 0, 2), 'replicate')[0]"),
    "F.unfold({x}[None], 2, 1, 1, (1, 2))",
    *(
        "{x}[torch.arange(len({x})), {y}.argmax(-1)]",
        "{x}[{i}[:, None], torch.arange(len({x}.mT))]",
    ),
    "{x}.scatter({d}, {y}.argsort(dim={d}, stable=True), {y})",
    "F.fold({x}[:4, :4], (2, 3), 2, 1, 1, 2).clone()[0]",  # Eager's has spare storage.
    "F.conv1d({x}, {y}[:, None, :3], None, 2, 2, 1, len({x}))",
]
INEXACT = [
    *("F.adaptive_avg_pool2d({x}[None], (3, 5))", "F.avg_pool1d({x}, 3, 2, 1, True, False)"),
    *("F.gelu({x})", "F.gelu({x}, approximate='tanh')", "F.mish({x})", "F.softplus({x}, {k})"),
    *("{x}.logcumsumexp({d})", "F.cross_entropy({x}, {y}.argmax(-1))"),
    "({x} * 0).var({d})",  # It may be NaN, which has no defined value as an integer.
    "F.grid_sample({x}[None, None].float(), torch.stack([{y}, -{y}], -1)[None].float() / 4)",
]
"""These end a phrase, and nothing reads them, since a later step could magnify their last bits."""
WITH_TORCH = [
    *("{x} @ {x}.mT", "{x}.mT @ {y}", "F.linear({x}, {y}, {y}[:, 0])", "{x}.kthvalue(1, {d})[0]"),
    "{x}.contiguous().median({d})[0]",  # Eager's reads stray memory along an expanded axis.
    "{x}.view(torch.int16).view({x}.dtype)",
    *("{x}.as_strided((2, 2), (1, 2))", "{x}.as_strided((2,), (1,), {k})"),
]
SELECTIONS = [
    *(
        "{x}[{x}[:, 0] > {k}]",
        "{x}[{x}[:, 0] > -{k}]",
        "{x}[:, {x}[0] > {k}]",
        "{x}[{y} > {k} + 1]",
    ),
    *("{x}[{x}.sum(-1) > 9]", "({x} > {k}).nonzero()", "{x}.detach().unique()"),
    *("{x}[: ({y} > 3).sum().item()]", "{x}.new_ones(({y} > 3).sum().item(), 4)"),
]
"""A size of each depends on data, and is often 0 or 1. torch gives it an unbacked symbol."""
WRITES = [
    *("{x}.add_({k})", "{x}.mul_({y})", "{x}.copy_({y})", "{x}.copy_({y} * 2)", "{x}.relu_()"),
    *("{x}[{k}] = {k}", "{x}[0] = {x}[1]", "{x}[:, 0] = {x}[:, 1]", "{x}[..., ::2] *= 2"),
    *("{x}[1:] = {x}[:-1].clone()", "{x}[{k}:].zero_()", "{x}.masked_fill_({y} > 0, {k})"),
    *("{x}[{i}] = {k}", "{x}.index_fill_({d}, {i}, 7)", "{x}.index_add_(0, {i}, {y}[:2] + 1)"),
    "{x}.index_copy_(0, {i}, {y}[:2] + 1)",
]
KINDS = {
    "slice": SLICES,
    "view": VIEWS,
    "copy": COPIES,
    "fused": FUSED,
    "inexact": INEXACT,
    "torch": WITH_TORCH,
    "write": WRITES,
    "select": SELECTIONS,
}
PHRASES = [
    *(
        "fused slice copy view",
        "fused slice copy view",
        "torch slice copy view",
        "slice copy torch",
    ),
    *("slice write", "view write", "copy slice write", "fused write torch", "view copy fused"),
    *("fused view torch", "slice view fused", "fused view inexact", *KINDS),
    *("select fused fused", "select view inexact"),
]
"""A function is a few of these. Within one, each step works on the result of the step before."""

# Each has the shape (n, m). `at` is 0 in the first call, and may be more in the second.
ARGUMENTS = [
    *["numbers(n, m)"] * 4,
    *("numbers(m, n).T", "numbers(n + 3, m)[at : at + n]", "numbers(n + 3, m)[1 + at :][:n]"),
    *("numbers(n, m + 3)[:, at : at + m]", "numbers(n, 2 * m)[:, ::2]", "numbers(m).expand(n, m)"),
]
SHARED = ["pool[:n], pool[n - at : 2 * n - at]", "pool[1 : n + 1], pool[at : n + at]"]


def numbers(*shape):
    """Small whole numbers, so that the order of a sum does not matter."""
    return torch.randint(-4, 5, shape).float()


def draw(random):
    is_dynamic, has_gradients = random.random() < 0.3, random.random() < 0.3
    n, m = random.choice([(4, 4), (6, 4), (4, 6), (5, 8), (4, 34)])
    later = n + 2 * is_dynamic, random.choice([0, 1, 2])
    lines = [f"dynamic = {is_dynamic}", f"calls = [({n}, 0), {later}]"]
    lines += [f"def arguments(n, at, m={m}):"]
    if random.random() < 0.2:
        lines += ["    pool = numbers(2 * n, m)", f"    a, b = {random.choice(SHARED)}"]
    else:
        lines += [f"    {name} = {random.choice(ARGUMENTS)}" for name in "ab"]
    lines += ["    a.requires_grad_()"] * has_gradients
    last = random.choice(["0", "0", "0", "-at", "at * 50"])
    lines += [f"    return a, b, torch.tensor([1, {last}])", "def f(a, b, i):", "    results = []"]

    scope = defined([*lines, "    return results"])
    scope |= zip("abi", scope["arguments"](n, 0), strict=True)
    names, returned = ["b", "a"], {}
    for phrase in random.choices(PHRASES, k=random.randint(2, 3)):
        x = random.choice([names[-1], *names])
        x = extend(random, phrase, x, KINDS, names, scope, lines)
        returned[x] = None
    returned |= {name: None for name in names if random.random() < 0.1}
    return [*lines, *(f"    results.append({name})" for name in returned), "    return results"]


def extend(random, phrase, x, kinds, names, scope, lines):
    """Adds lines that run in `scope`, starting from `x`. Gives the name of the last result."""
    for kind in phrase.split():
        for _ in range(4):
            line = _step(random, kind, kinds[kind], x, names, scope)
            try:
                exec(line, scope)
            except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError):
                continue
            lines.append(f"    {line}")
            if kind == "inexact":
                lines.append(f"    results.append(v{len(names)})")
            elif kind != "write":
                names.append(x := f"v{len(names)}")
            break
    return x


def _step(random, kind, templates, x, names, scope):
    alike = [name for name in names if scope[name].shape == scope[x].shape]
    d, e = (random.randrange(max(scope[x].dim(), 1)) for _ in range(2))
    words = {"x": x, "y": random.choice(alike), "d": d, "e": e, "k": random.randint(1, 2), "i": "i"}
    text = random.choice(templates).format(**words)
    return text if kind == "write" else f"v{len(names)} = {text}"


def defined(lines):
    scope = {"torch": torch, "F": torch.nn.functional, "numbers": numbers, "__name__": "chain"}
    exec("\n".join(lines), scope)
    return scope


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
@patch.multiple(matmuls, _LEAST_PRODUCTS=0, _LEAST_ROWS=1, _WORTH_A_COPY=3)
@patch.object(matmuls, "prefers_onednn", torch.backends.mkldnn.is_available)
def observe(function, arguments, call):
    """All that a caller can tell of one call, by name."""
    torch.manual_seed(call[0])
    given = arguments(*call)
    try:
        results = function(*given)
    except Exception as error:
        return {"error": error}
    tensors = dict(zip("abi", given, strict=True))
    tensors |= {f"result {number}": result for number, result in enumerate(results)}
    seen, owners = {"error": None}, {}
    for name, tensor in tensors.items():
        seen[f"values of {name}"] = tensor.detach().clone()
        seen[f"requires_grad of {name}"] = tensor.requires_grad
        if tensor.numel():
            storage, axes = (
                tensor.untyped_storage(),
                zip(tensor.shape, tensor.stride(), strict=True),
            )
            seen[f"strides of {name}"] = [stride for size, stride in axes if size > 1]
            seen[f"storage offset of {name}"] = tensor.storage_offset()
            seen[f"storage size of {name}"] = storage.nbytes()
            seen[f"first alias of {name}"] = owners.setdefault(storage.data_ptr(), name)
    if given[0].requires_grad and (roots := [one for one in results if one.requires_grad]):
        weights = [numbers(*root.shape).to(root.dtype) if root.dim() else None for root in roots]
        try:
            seen["gradient"] = torch.autograd.grad(
                roots, given[0], weights, materialize_grads=True
            )[0]
        except (RuntimeError, ZeroDivisionError) as error:
            seen["gradient"] = error
    return seen


def differences(got, wanted, tolerance):
    """The names of what differs. If either call raised, there is nothing else to compare."""

    def agree(ours, theirs):
        if isinstance(theirs, Exception):
            return isinstance(ours, type(theirs))
        if not (torch.is_tensor(ours) and torch.is_tensor(theirs)):
            return type(ours) is type(theirs) and ours == theirs
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return False
        scale = theirs.double().nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
        scale = max(scale, 0.25)  # Eager's own GELU is off by 1e-6, however small its result.
        return torch.allclose(ours.double(), theirs.double(), 0, tolerance * scale, equal_nan=True)

    if got["error"] or wanted["error"]:
        return [] if agree(got["error"], wanted["error"]) else ["error"]
    return [name for name in wanted if not agree(got.get(name), wanted[name])]


def check(lines, **options):
    try:
        scope = defined(lines)
        function, arguments = scope["f"], scope["arguments"]
        calls = [*scope["calls"], scope["calls"][0]]  # A repeated call takes a path of its own.
        expected = [observe(function, arguments, call) for call in calls]
    except Exception:
        raise Skipped("eager rejects it") from None
    if expected[0]["error"] or any(isinstance(one.get("gradient"), Exception) for one in expected):
        raise Skipped("eager rejects it")

    def compiled(backend, function=function):
        torch.compiler.reset()
        return torch.compile(function, backend=backend, dynamic=scope.get("dynamic", False))

    tolerance = 2e-2 if any("bfloat16" in line for line in lines) else 1e-5
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours = compiled(partial(backend, options=options))
        found = [observe(ours, arguments, call) for call in calls]
    if "banned in compile" in str(found[0]["error"]):
        raise Skipped("torch refuses to trace it")
    wrong = [*map(differences, found, expected, [tolerance] * len(calls))]
    if any("nonzero" in line for line in lines):
        # Its result is column-major, and torch cannot trace that order through unbacked strides.
        wrong = [[name for name in names if not name.startswith("strides")] for names in wrong]
    if any(wrong):
        # torch traces an idle dropout as a clone. We do not, so that is no excuse.
        plain = defined(re.sub(r"F\.dropout\((\w+),.*", r"\1", line) for line in lines)["f"]
        theirs = compiled("aot_eager", plain)
        for call, names, got, wanted in zip(calls, wrong, found, expected, strict=True):
            # Nor is it that torch looks for overlap only in the first call.
            if any("pool" in line for line in lines):
                theirs = compiled("aot_eager", plain)
            excused = differences(observe(theirs, arguments, call), wanted, tolerance)
            for name in (name for name in names if name not in excused and "error" not in excused):
                message = f"call {call}, {name}: got {got.get(name)!r}, eager {wanted[name]!r}"
                raise AssertionError(message) from got["error"]
        what = next(filter(None, wrong))[0].partition(" of ")[0]
        raise Skipped(f"torch's aot_eager also differs from eager: {what}")
    if any(issubclass(one.category, hf.HFusionWarning) for one in caught):
        raise Skipped("agreed, but a region was refused")


if __name__ == "__main__":
    parser = driver.command_line(__doc__.splitlines()[0])
    parser.add_argument("--backend", default="auto")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    sys.exit(driver.main(draw, partial(check, backend=given.backend), given))
