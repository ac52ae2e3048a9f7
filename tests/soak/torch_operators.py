"""Random torch functions as exported operators, with eager torch as the oracle.

A function is exported from one or two examples. It is then called on other sizes, among them 0 and
1, with other attributes, and with other strides. Each call must give eager's results and writes, or
be refused; a call like an example must not be refused.

    python tests/soak/torch_operators.py --count 1000
"""

import logging
import sys
import warnings
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import driver
import torch
import torch_chains
from driver import Skipped
from support.variants_on_numpy import export_on_numpy

import hfusion_py as hf
from hfusion_py.torch import export_operator

# Beside the words of `torch_chains`: s is a float attribute, and n and dim are integer ones.
ON_ATTRIBUTES = [
    *("{x} * s", "{x} + (1 - s) * n", "{x} / (s * s + 1)", "{x} * s if s > 0 else {x} - 1"),
    *("{x}.clamp(max=s)", "torch.add({x}, {y}, alpha=n)", "F.leaky_relu({x}, s)", "{x} > s"),
    *("{x} * torch.tensor(s)", "{x} * max(s, 0.5)", "{x} * 2.0 ** n", "{x} + int(s * 3)"),
    *("{x}.masked_fill({y} > 0, s)", "{x} + (s != s)", "{x} * (2 if isinstance(n, int) else 3)"),
    *("{x}[:n]", "{x}[n:]", "{x}[..., -n:]", "{x}[n]", "{x}.repeat(*[n] * {x}.dim())"),
    *("F.pad({x}, (n, 1), value=s)", "{x}.roll(n, {d})", "{x}.topk(n, {d})[0]", "{x}.sum(dim)"),
    *("{x}.softmax(dim)", "{x}.flip(dim)", "{x}.unflatten(-1, (n, -1))", "{x}.tril(n)"),
    *("F.layer_norm({x}, {x}.shape[-1:], eps=abs(s) + 1)", "{x}.norm(n, dim={d})"),
    *("F.rms_norm({x}, {x}.shape[-1:], eps=abs(s) + 1)", "F.group_norm({x}, n, eps=abs(s) + 1)"),
]
ON_SIZES = [
    *("{x} / math.sqrt({x}.shape[{d}] + 1)", "{x} * len({x})", "{x} * float({x}.numel())"),
    *(
        "{x}[..., : {x}.shape[-1] // 2]",
        "{x}[len({x}) // 3 :]",
        "{x}.mean({d})",
        "{x}.squeeze({d})",
    ),
    *("{x} + 1 if {x}.shape[{d}] == 1 else {x}", "{x} + 1 if {x}.shape == a.shape else {x}"),
    *("{x} + torch.arange({x}.shape[-1])", "{x}.split(2, {d})[-1]", "{x} + {y}[:1]", "{x} * b[0]"),
    *("{x}.argmax({d})", "{x}.max({d})[0]", "torch.stack([{x}, {y}], {d})", "{x}.diff(dim={d})"),
    *("{x} + 1 if {x}.is_contiguous() else {x}", "{x}.expand_as(a)", "{x}.sum({d}, keepdim=True)"),
]
KINDS = {
    **{kind: torch_chains.KINDS[kind] for kind in ("slice", "view", "fused", "write")},
    "copy": [text for text in torch_chains.COPIES if "double" not in text],
    "attribute": ON_ATTRIBUTES,
    "size": ON_SIZES,
}
PHRASES = [
    *("attribute", "attribute", "size", "size", "slice fused", "view attribute", "view size"),
    *("slice write", "view write", "view copy write", "fused slice copy view", *KINDS),
]
LAYOUTS = [
    *["numbers(*shape)"] * 3,
    *("numbers(*shape[::-1]).T", "numbers(shape[0] + 2, shape[1] + 3)[2:, 1:-2]"),
    "numbers(shape[0], 2 * shape[1])[:, ::2]",
]


def _call(random, sizes, layouts):
    shape = random.choice(sizes), random.choice(sizes)
    other = random.choice([shape] * 5 + [(1, shape[1]), (shape[0], 1), shape[::-1]])
    s = random.choice(["0.5", "0.5", "2.0", "-1.25", "0.0", "0.1", "1.0"])
    attributes = f"{s}, {random.choice([2, 2, 1, 3, 0, -1])}, {random.choice([0, 0, -1])}"
    a, b = (random.choice(layouts).replace("shape", str(one)) for one in (shape, other))
    return f"lambda: ({a}, {b}, torch.tensor([1, 0]), {attributes})"


def draw(random):
    count = random.choice([1, 1, 2])
    examples = [_call(random, [1, 2, 4, 4, 4, 6, 6], LAYOUTS[:1]) for _ in range(count)]
    lines = ["examples, calls = [], []", *(f"examples.append({one})" for one in examples)]
    lines += [f"calls.append({_call(random, [0, 1, 2, 3, 4, 6, 8], LAYOUTS)})" for _ in range(12)]
    lines += ["def f(a, b, i, s: float, n: int, dim: int):", "    results = []"]
    scope = _defined([*lines, "    return results"])
    scope |= zip(("a", "b", "i", "s", "n", "dim"), scope["examples"][0](), strict=True)
    names, returned = ["b", "a"], {}
    for phrase in random.choices(PHRASES, k=random.randint(1, 3)):
        x = random.choice([names[-1], *names])
        x = torch_chains.extend(random, phrase, x, KINDS, names, scope, lines)
        returned[x] = None
    return [*lines, *(f"    results.append({name})" for name in returned), "    return results"]


def _defined(lines):
    return torch_chains.defined(["import math", *lines])


def observe(function, call):
    torch.manual_seed(0)
    given = call()
    return [*function(*given), *given[:3]]


def check(lines, export=export_on_numpy):
    try:
        scope = _defined(lines)
        function, examples = scope["f"], scope["examples"]
        assert all(observe(function, call) for call in examples) and examples
    except Exception:
        raise Skipped("eager rejects it") from None
    try:
        operator = export(function, [call() for call in examples])
    except hf.HFusionError as error:
        assert error.location is not None, error
        assert "the function raises" not in error.message, error
        raise Skipped(f"not exported: {error.message.rpartition(': ')[2][:60]}") from None
    tolerance = 2e-2 if any("bfloat16" in line for line in lines) else 1e-5
    for number, call in enumerate([*examples, *scope["calls"]]):
        try:
            wanted = observe(function, call)
        except Exception:
            continue
        try:
            got = observe(operator, call)
        except hf.HFusionError:
            if number < len(examples):
                raise
            continue
        message = partial("call {}: {}".format, number - len(examples))
        torch.testing.assert_close(
            got, wanted, rtol=tolerance, atol=10 * tolerance, equal_nan=True, msg=message
        )


if __name__ == "__main__":
    parser = driver.command_line(__doc__.splitlines()[0])
    parser.add_argument("--backend", choices=["numpy", "ascendc-sim"], default="numpy")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    export = export_on_numpy if given.backend == "numpy" else export_operator
    sys.exit(driver.main(draw, partial(check, export=export), given))
