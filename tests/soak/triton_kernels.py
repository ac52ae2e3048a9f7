"""Random small Triton kernels under the hook, beside the same lines run on numpy.

Values are int32, so every result is exact. A kernel that numpy finds out of bounds must be stopped.
Under HFUSION_TRITON=sanitize the counts also say how many kernels triton-ascend lowers wrongly.
Under HFUSION_TRITON=ascendc-sim the printed Ascend C runs, for the chip in HFUSION_TRITON_TARGET.
"""

import linecache
import os
import re
import sys
import warnings
from itertools import count
from tempfile import TemporaryDirectory

import driver
import numpy as np
import numpy_triton

import hfusion_py as hf
import hfusion_py.triton

_SIZE, _START, _REGION, _STORES = 1024, 400, 256, 8
_POINTERS = "x", "y", "out", "totals"
_NOT_PRINTED = "cannot run this '.*?'|may share an address"
_HELPERS = """
@jit
def first_nonzero(a, b):
    return tl.where(a != 0, a, b)

@jit
def affine_maps(a, b, c, d):
    return a * c, b * c + d

@jit
def clipped(a, limit):
    if limit < 0:
        return a
    return tl.minimum(a, limit)
"""
_numbers = count()


class Mismatch(Exception):
    pass


class _Writer:
    """A value's kind is its axes: "" for a scalar, and "m", "n" or "mn" for a tile."""

    def __init__(self, random):
        self.random, self.choice, self.stores = random, random.choice, 0
        self.sizes = {axis: self.choice([1, 2, 3, 4, 4, 8, 8]) for axis in "mn"}
        self.values = {"": ["p", "q", "r", "pid"], "m": ["m"], "n": ["n"], "mn": []}
        self.names = (f"v{number}" for number in count())

    def shape(self, kind):
        return f"({''.join(f'{self.sizes[axis]}, ' for axis in kind)})"

    def number(self):
        return self.choice([*self.values[""], str(self.random.randint(-3, 9))])

    def scalar(self):
        return self.choice(self.values[""])

    def both(self, part, join):
        return f"(({part('m')})[:, None] {join} ({part('n')})[None, :])"

    def line(self, axis):
        """Affine in the lane."""
        size, start = self.sizes[axis], self.choice([0, 0, 0, 1, 12])
        lanes = f"tl.arange({start}, {start + size})"
        forms = ["{0}", "{0}", "({0} + {1})", "({1} + {0})", "({0} * {1})", "({1} - {0})"]
        forms += ["({0} - {1})", f"(pid * {size} + {{0}})"]
        return self.choice(forms).format(lanes, self.number())

    def offsets(self, kind):
        if not kind:
            return f"({self.number()} + rem({self.scalar()}, 9))"
        if kind == "mn":
            whole = self.both(lambda axis: f"{self.offsets(axis)} * {self.choice('1138p')}", "+")
            rows = f"(rem({self.value('m')}, 9) * 8)[:, None] + {self.line('n')}[None, :]"
            return self.choice([whole, whole, whole, f"({rows})", f"rem({self.value(kind)}, 50)"])
        line = self.line(kind)
        others = [f"rem({line}, 3)", f"div({line}, 2)", f"(rem({self.value(kind)}, 9) + {line})"]
        return self.choice([line] * 5 + [f"wide({line})", *others])

    def mask(self, kind):
        if kind == "mn":
            one = f"({self.mask('m')})[:, None]", f"({self.mask('n')})[None, :]"
            diagonal = self.both(self.line, self.choice(["<", ">="]))
            return self.choice([self.both(self.mask, "&")] * 3 + [*one, diagonal])
        left = self.choice([self.line(kind)] * 4 + [self.value(kind)]) if kind else self.scalar()
        test = self.choice(["<"] * 4 + ["<=", ">", ">=", "!=", "=="])
        mask = f"({left} {test} {self.number()})"
        if self.random.random() < 0.3:
            return f"({mask} {self.choice('&&&|')} {self.mask(self.choice([kind, '']))})"
        return self.choice([mask] * 6 + [f"(~{mask})", f"({self.scalar()} > {left})"])

    def value(self, kind):
        if self.values[kind]:
            return self.choice(self.values[kind][-3:])
        return self.both(self.value, "*")

    def load(self, kind, pointer=None):
        pointer = pointer or f"{self.choice('xy')} + {self.offsets(kind)}"
        other = self.choice(["", ", other=-7", f", other={self.value(kind)}"])
        return f"tl.load({pointer}{self.choice(['', *[f', mask={self.mask(kind)}{other}'] * 3])})"

    def block(self, base):
        strides, order = self.choice([("(12, 1)", "(1, 0)"), ("(1, 12)", "(0, 1)")])
        shape = f"({self.random.randint(1, 9)}, {self.choice(['5', 'tl.abs(p) + 1'])})"
        starts = f"({self.choice(['0', '2', 'pid'])}, {self.choice(['0', '1', 'rem(q, 3)'])})"
        return (
            f"tl.make_block_ptr({base}, {shape}, {strides}, {starts}, {self.shape('mn')}, {order})"
        )

    def checked(self):
        return f"boundary_check={self.choice(['(0,)', '(1,)', '(0, 1)', '(0, 1)'])}"

    def expression(self, kind):
        a, b = self.value(kind), self.value(self.choice([kind, ""]))
        forms = [self.load(kind) for _ in range(5)]
        forms += [f"{a} {self.choice('+-*^&')} {b}", f"tl.where({self.mask(kind)}, {a}, {b})"]
        forms += [f"clipped({a}, {self.scalar()})", f"tl.umulhi({a}, {a} - 9)"]
        if kind:
            axis, backwards = self.random.randrange(len(kind)), self.choice([False, True])
            forms += [f"tl.cumsum({a}, {axis}, reverse={backwards})"]
            forms += [f"tl.associative_scan(({a}, {a} + 1), {axis}, affine_maps, {backwards})[1]"]
        if kind == "mn":
            padded = f"{self.checked()}, padding_option='zero'"
            forms += [f"tl.load({self.block('x')}, {padded})"] * 2
            forms += [f"tl.reshape(tl.trans({a}), {self.shape(kind)})"]
            forms += [f"tl.trans({self.load('', f'tl.trans(y + {self.offsets(kind)})')})"]
        else:
            source = self.value("mn" if kind else self.choice("mn"))
            axis, reducer = int(kind == "m"), self.choice(["sum", "max", "argmax", "argmin"])
            forms += [
                f"tl.{reducer}({source}, {axis})",
                f"tl.reduce({source}, {axis}, first_nonzero)",
            ]
        return self.choice(forms)

    def write(self, kind, value):
        """Each store has its own region, and each of its lanes its own element."""
        self.stores += 1
        region = f"out + (pid * {_STORES} + {self.stores % _STORES}) * {_REGION} + 64"
        mask = self.choice(["", *[f", mask={self.mask(kind)}"] * 3])
        if self.random.random() < 0.2:
            function = self.choice(["add", "max", "xor"])
            totals = f"totals + {_SIZE * ['add', 'max', 'xor'].index(function)}"
            return f"tl.atomic_{function}({totals} + {self.offsets(kind)}, {value}{mask})"
        if kind == "mn" and self.random.random() < 0.3:
            return f"tl.store({self.block(region)}, {value}, {self.checked()})"
        orders = ["{0}", "{0}", "(7 - {0})", "({0} ^ 1)", "rem({0} + 5, 8)"]
        lanes = {axis: self.choice(orders).format(axis) for axis in "mn"}
        at = self.both(lambda axis: lanes[axis] + " * 8" * (axis == "m"), "+")
        at = {"": "0", "mn": at, **lanes}[kind]
        swap = f"tl.atomic_cas({region} + {at}, {value} * 0 + 77, {value})"
        return self.choice([f"tl.store({region} + {at}, {value}{mask})"] * 8 + [swap])

    def statement(self):
        kind, name = self.choice(["", "m", "n", "n", "mn", "mn"]), next(self.names)
        start, pointer = f"{name} = {self.value(kind)}", f"{name}p"
        moves = f"{pointer} += {self.choice([self.number()] * 3 + [self.offsets(kind)])}"
        step = f"\n    {name} = {name} * 3 + {self.load(kind, pointer)}\n    {moves}"
        walk = f"{start}\n{pointer} = x + {self.offsets(kind)}\n"
        forms = [f"{name} = {self.expression(kind)}" for _ in range(8)]
        forms += [
            f"{walk}for k in range({self.choice(['3', 'rem(p, 4)', '5, rem(q, 3), -2'])}):{step}",
            f"{walk}{name}k = rem(r, 3)\nwhile {name}k < 3:{step}\n    {name}k += 2",
            f"{start}\nif {self.mask('')}:\n    {name} = {self.expression(kind)}",
            f"{walk}if {self.mask('')}:\n    {pointer} = y + {self.offsets(kind)}\n"
            f"{name} = {self.load(kind, pointer)}",
            f"{start}\nif pid == {self.scalar()}:\n    return",
        ]
        if kind == "mn":
            forms.append(
                f"{start}\n{pointer} = {self.block('y')}\nfor k in range(2):\n"
                # With `+=`, numpy would also change the value that it started from.
                f"    {name} = {name} + tl.load({pointer}, {self.checked()}, "
                "padding_option='zero')\n"
                f"    {pointer} = tl.advance({pointer}, (1, {self.choice('02')}))"
            )
        self.values[kind].append(name)
        return [self.choice(forms), self.write(kind, name)]


def draw(random):
    """The first line has the grid and the scalar arguments."""
    writer = _Writer(random)
    numbers = [random.randint(1, 3), *(random.choice([-2, 0, 2, 3, 5, 6, 16]) for _ in "pqr")]
    lines = [f"# {' '.join(map(str, numbers))}", "pid = tl.program_id(0)"]
    lines += [f"{axis} = tl.arange(0, {size})" for axis, size in writer.sizes.items()]
    return lines + [line for _ in range(random.randint(1, 4)) for line in writer.statement()]


def _source(lines):
    body = "\n".join(lines).replace("\n", "\n    ")
    return f"{_HELPERS}\n@jit\ndef kernel(x, y, out, totals, p, q, r):\n    {body}\n"


def _on_triton(source):
    prelude = "from triton import jit, language as tl\n"
    for name, body in ("div", "a // b"), ("rem", "a % b"), ("wide", "a.to(tl.int64)"):
        prelude += f"@jit\ndef {name}(a, b=0):\n    return {body}\n"
    filename, text, names = (
        f"random_kernel_{next(_numbers)}.py",
        prelude + source,
        {"__name__": "kernels"},
    )
    linecache.cache[filename] = len(text), None, text.splitlines(True), filename
    exec(compile(text, filename, "exec"), names)
    return names["kernel"]


def check(lines):
    import torch

    hfusion_py.triton.install()
    programs, *scalars = map(int, lines[0].split()[1:])
    data = np.random.default_rng(0).integers(-300, 300, (2, _SIZE), np.int32)
    data[:, ::3] = 0
    arrays = [*data, np.full(3 * _STORES * _REGION, 77, "i4"), np.zeros(3 * _SIZE, "i4")]
    starts, tensors = [_START, 2, 0, _START], [torch.tensor(array) for array in arrays]
    on_chip = os.environ.get("HFUSION_TRITON") == "ascendc-sim"
    if on_chip:  # There a pointer does not reach back, so the kernel itself moves to the middle.
        moves = [f"{name} += {n}" for name, n in zip(_POINTERS, starts, strict=True)]
        lines, starts = [*moves, *lines], [0] * len(starts)
    is_inside = numpy_triton.launch(_source(lines), programs, arrays, starts, scalars)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            pointers = [_Pointer(*pair) for pair in zip(tensors, starts, strict=True)]
            _on_triton(_source(lines))[(programs,)](*pointers, *scalars)
        except hf.HFusionError as error:
            if not is_inside and re.search("out of bounds|below 0", error.message):
                raise driver.Skipped("stopped out of bounds, as on numpy") from None
            if re.search("cannot compile|UB overflow", error.message):
                raise driver.Skipped("no chip would run it") from None
            if on_chip and (refusal := re.search(_NOT_PRINTED, error.message)):
                raise driver.Skipped(f"refused: {refusal[0]}") from None
            raise
    if not is_inside:
        raise Mismatch("an access out of bounds was not stopped")
    for name, got, want in zip(_POINTERS, tensors, arrays, strict=True):
        if (wrong := np.flatnonzero(got.numpy() != want)).size:
            raise Mismatch(f"{name}{wrong[:8]} is {got[wrong[:8]]}, and not {want[wrong[:8]]}")
    said = [str(warning.message) for warning in caught]
    if any("lowers kernel to IR" in words for words in said):
        known = any("chip will not" in words and "to IR" not in words for words in said)
        raise driver.Skipped(f"agreed, and triton-ascend does not{', as was warned' * known}")


class _Pointer:
    """Into the middle of a tensor, as FlagGems passes one."""

    def __init__(self, base, start):
        self.base, self.dtype, self.data_ptr = base, base.dtype, base[start:].data_ptr


if __name__ == "__main__":
    with TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        sys.exit(driver.main(draw, check, driver.command_line(__doc__).parse_args()))
