"""Draws numpy functions as users write them: views, writes through them, indexing, sorts, scans.

Each line is run on numpy as it is drawn, so the next one knows every shape and value. The data are
small whole numbers, and a sum or a product is drawn only where it is exact in any order. So what a
function puts in `exact` must equal numpy's bit for bit, zeros' signs apart; `close` holds the rest.
"""

import contextlib
import math
from itertools import pairwise

import ml_dtypes
import numpy as np

NEAR_POWERS_OF_TWO = sorted({2**k + step for k in range(2, 19) for step in (-1, 0, 1)})
"""Vector widths, tiles and the sizes at which threads start are all powers of two."""
_EVERYDAY = [1, 2, 2, 3, 3, 4, 5, 6, 10, 12, 24, 50, 100, 200, 1000]
_DTYPES = ["float32"] * 8 + ["int32"] * 3 + ["float16", "int64"] * 2
_DTYPES += ["bfloat16", "int8", "uint8", "int16", "bool", "float64"]


def data(dtype, shape, seed, spread=4, special=False):
    """Whole numbers up to `spread`; if `special`, with a few NaNs and infinities."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (0 if dtype.kind == "u" else -spread, spread)
    array = rng.integers(low, high + 1, shape, np.int16).astype(dtype)
    if special and array.size:
        array.flat[rng.integers(0, array.size, 3)] = rng.choice([np.nan, np.inf, -np.inf], 3)
    return array


def namespace():
    windows = np.lib.stride_tricks.sliding_window_view
    return {"np": np, "data": data, "bfloat16": ml_dtypes.bfloat16, "windows": windows}


def is_float(x):
    return x.dtype.kind not in "biu"


def _largest_whole(x):
    """The float type of `x` holds every whole number up to this."""
    return 2.0 ** (ml_dtypes.finfo(x.dtype).nmant + 1)


def _finite(x):
    return np.nan_to_num(np.asarray(x, np.float64), nan=0, posinf=0, neginf=0)


def _sums_exactly(x, axis=None, extra=0):
    if not is_float(x):
        return True
    numbers = _finite(x)
    is_whole = (numbers == np.rint(numbers)).all()
    return is_whole and (np.abs(numbers).sum(axis) + extra <= _largest_whole(x)).all()


def _multiplies_exactly(x, axis):
    if not is_float(x):
        return True
    prefixes = np.cumprod(np.asarray(x, np.float64), axis)
    return _sums_exactly(x, ()) and (np.abs(prefixes) <= _largest_whole(x)).all()


def _converts_exactly(x, dtype):
    """A float outside an integer type converts as the CPU likes."""
    if not is_float(x) or np.dtype(dtype).kind not in "iu":
        return True
    limits, numbers = np.iinfo(dtype), np.asarray(x, np.float64)
    return ((numbers >= limits.min) & (numbers < limits.max)).all()


class _Unfit(Exception):
    """The step does not suit the arrays that it drew."""


def _require(condition):
    if not condition:
        raise _Unfit


class RandomFunction:
    """`lines` makes the arguments, and then defines `f`."""

    def __init__(self, random, most_elements, lacking=()):
        """`lacking` names the dtypes and the steps that the target does without."""
        self.random, self.most_elements, self.lacking = random, most_elements, lacking
        self.values, self.names, self.lines = namespace(), [], []
        self.dtypes = [dtype for dtype in _DTYPES if dtype not in lacking]
        self.shape, self.dtype = self.draw_shape(), random.choice(self.dtypes)
        for name in "abc"[: random.choice([1, 1, 2, 2, 3])]:
            self.add_argument(name)
        self.lines.append(f"def f({', '.join(self.names)}):")
        self.lines.append("    exact, close = [], []")
        self.values |= {"exact": [], "close": []}
        steps = [step for step in self.steps() if step.__name__ not in lacking]
        weights = list(map(self.steps().get, steps))
        goal = len(self.lines) + random.randint(1, 9)
        for _ in range(60):
            if len(self.lines) < goal:
                self.attempt(random.choices(steps, weights)[0])
        made = [name for name in self.names if name.startswith("v")]
        for name in made:
            is_used = sum(name in line for line in self.lines) > 1
            if self.chance(0.2 if is_used else 0.9):
                self.run(f"exact += [{name}]")
        if "gather" not in lacking and self.chance(0.03):
            self.attempt(self.bad_index)
        self.lines.append("    return exact, close")

    def steps(self):
        return {
            self.view: 14,
            self.rearrange: 9,
            self.join: 4,
            self.slide: 6,
            self.stencil: 3,
            self.unary: 6,
            self.binary: 11,
            self.reduce: 7,
            self.normalise: 2,
            self.scan: 4,
            self.sort: 6,
            self.gather: 8,
            self.crowd: 1,
            self.interleave: 1,
            self.channels: 3,
            self.matmul: 1,
            self.shallow_product: 1,
            self.inexact: 2,
            self.write_window: 17,
            self.write_whole: 6,
            self.write_back: 2,
            self.write_masked: 3,
            self.scatter: 6,
            self.swap: 2,
            self.recurrence: 2,
            self.write_with_out: 3,
        }

    # Arguments

    def draw_shape(self):
        random = self.random
        (budget,) = random.choices([300, 5000, 140_000, 600_000, 5_000_000], [500, 300, 170, 27, 3])
        budget, shape = min(budget, self.most_elements), []
        rank = random.choice([1, 2, 2, 2, 2, 3, 3, 4])
        for left in reversed(range(rank)):
            sizes = [n for n in random.choice([_EVERYDAY, NEAR_POWERS_OF_TWO]) if n <= budget]
            if not left and budget > 300:
                sizes = [*[n for n in NEAR_POWERS_OF_TWO if n <= budget][-6:], budget]
            shape.append(shape[0] if shape and shape[0] <= budget and self.chance(0.15) else 0)
            shape[-1] = shape[-1] or random.choice(sizes or [1])
            budget //= shape[-1]
        if self.chance(0.15):  # Many small blocks.
            shape = [random.choice([1, 2, 2, 3, 4, 5, 7, 9, 16]) for _ in range(max(rank - 1, 1))]
            count = min(random.choice([2500, 9000, 40_000]), self.most_elements)
            shape.append(-(-count // math.prod(shape)))
        if self.chance(0.015):
            shape[0] = 0
        random.shuffle(shape)
        return tuple(shape)

    def add_argument(self, name):
        """Dense, or a view of a larger array, which another argument may be a view of too."""
        random, shape = self.random, self.shape
        dtype = self.dtype if self.chance(0.7) else random.choice(self.dtypes)
        if self.names and self.chance(0.25):
            shape = shape[random.randrange(len(shape)) :]
        options = f"seed={random.randrange(1000)}"
        options += f", spread={random.choice([1, 100])}" * self.chance(0.4)
        options += ", special=True" * ("float" in dtype and self.chance(0.08))
        bases = [base for base in ("base_a", "base_b") if base in self.values]
        if bases and self.chance(0.5):
            base = random.choice(bases)
            text = f"{base}[{self.window(self.values[base].shape, self.shape)}]"
        elif self.names and self.chance(0.06):
            text = random.choice(self.names) + random.choice(
                ["", "[::-1]", "[0]"][: 2 + all(self.shape)]
            )
            text = text if np.ndim(eval(text, self.values)) else text[0]
        elif self.chance(0.3):
            wider = [n + random.choice([0, 1, 3]) for n in shape]
            wider[random.randrange(len(shape))] *= random.choice([1, 2])
            self.run(f"base_{name} = data({dtype!r}, {tuple(wider)}, {options})", indent="")
            text = f"base_{name}[{self.window(wider, shape)}]"
        elif self.chance(0.1):
            text = f"data({dtype!r}, {shape[::-1]}, {options}).T"
        else:
            text = f"data({dtype!r}, {shape}, {options})"
        self.run(f"{name} = {text}", indent="")
        self.names.append(name)

    # What the steps share

    def chance(self, probability):
        return self.random.random() < probability

    def attempt(self, step):
        """numpy's own errors reject a line too. They come before it has written anything."""
        with contextlib.suppress(_Unfit, TypeError, ValueError, IndexError, OverflowError):
            step()

    def run(self, line, indent="    "):
        exec(line, self.values)
        self.lines.append(indent + line)

    def value_of(self, text):
        return eval(text, self.values)

    def define(self, text):
        value = self.value_of(text)
        _require(value.size <= 3 * max(math.prod(self.shape), 500) and value.ndim <= 5)
        _require(value.dtype.name not in self.lacking)
        name = f"v{len(self.lines)}"
        self.values[name] = value
        self.lines.append(f"    {name} = {text}")
        self.names.append(name)
        return name

    def pick(self, rank=1, written=False):
        """An array of at least that rank, and its name. Recent ones are likelier."""
        names = [
            name
            for name in self.names
            if self.values[name].ndim >= rank and (not written or self.values[name].flags.writeable)
        ]
        _require(names)
        name = names[-1] if self.chance(0.4) else self.random.choice(names)
        return name, self.values[name]

    def axis(self, x):
        return -1 if self.chance(0.4) else self.random.randrange(x.ndim)

    def number(self, x):
        return (
            "True" if x.dtype == bool else str(self.random.randint(-3 * (x.dtype.kind != "u"), 5))
        )

    def slice_of(self, extent, count):
        """A slice that takes `count` elements, counted from the nearer end as users do."""
        random = self.random
        steps = [1, 1, 1, 1, -1, 2, 2, 3, -2, 5]
        step = random.choice([n for n in steps if abs(n) * (count - 1) < extent] or [1])
        if not count:
            return "0:0"
        span = abs(step) * (count - 1) + 1
        room = max(extent - span, 0)
        low = random.choice([0, room, min(1, room), random.randint(0, room)])
        start, stop = (low, low + span) if step > 0 else (low + span - 1, low - 1)

        def bound(index, default):
            if index == default:
                return ""
            return str(index - extent if 0 < extent - index <= 3 < index else index)

        first, last = (0, extent) if step > 0 else (extent - 1, -1)
        return f"{bound(start, first)}:{bound(stop, last)}" + f":{step}" * (step != 1)

    def window(self, shape, wanted):
        """A key for a window of the `wanted` sizes. None stands for an integer index."""
        wanted = [None] * (len(shape) - len(wanted)) + list(wanted[-len(shape) :])
        return ", ".join(
            str(self.random.randrange(-extent, extent or 1))
            if count is None and extent
            else self.slice_of(extent, min(count or 0, extent))
            for extent, count in zip(shape, wanted, strict=True)
        )

    def part_of(self, shape):
        """The sizes of some window, as `window` takes them."""
        sizes = []
        for n in shape:
            parts = [n - 1, n // 2, n // 2, n // 3, 1, 2, None, None, self.random.randint(0, n)]
            count = n if self.chance(0.45) else self.random.choice(parts)
            sizes.append(count if count is None else min(max(count, 1), n))
        return sizes

    def fitting(self, shape, like):
        """An expression that broadcasts to `shape`: mostly a window of some array."""
        for _ in range(6):
            name, x = self.pick(rank=0)
            if x.ndim == 0 or (x.shape == shape[len(shape) - x.ndim :] and self.chance(0.7)):
                return name
            if x.ndim == 2 and x.shape[::-1] == shape and self.chance(0.5):
                return f"{name}.T"
            wanted = [None] * (x.ndim - len(shape)) + list(shape[-x.ndim :] if shape else ())
            if len(shape) < x.ndim and self.chance(0.6):
                kept = sorted(self.random.sample(range(x.ndim), len(shape)))
                wanted = [shape[kept.index(k)] if k in kept else None for k in range(x.ndim)]
            wanted = [1 if n and n > m else n for n, m in zip(wanted, x.shape, strict=True)]
            if x.size:
                return f"{name}[{self.window(x.shape, wanted)}]"
        return self.number(like)

    def indices(self, extent, shape=None):
        """An expression for indices into an axis: constant, or computed from data."""
        random = self.random
        _require(extent)
        if shape is None and self.chance(0.3):
            return str([random.randrange(-extent, extent) for _ in range(random.randint(1, 5))])
        if shape is None:
            name, x = self.pick()
            text = f"{name}[{', '.join('0' * (x.ndim - random.choice([1, 1, 1, 2, 0])))}]"
            text = name if text.endswith("[]") else text
            text += ".argmax()" * self.chance(0.1)
        else:
            text = f"np.broadcast_to({self.fitting(shape, np.int32(0))}, {shape})"
        x, dtype = self.value_of(text), random.choice(["int32", "int64"])
        _require(_converts_exactly(x, dtype))
        text = text if x.dtype == dtype else f"{text}.astype(np.{dtype})"
        text += f" * {random.choice([7, 1001])}" * self.chance(0.5)
        return f"{text} % {extent}" + f" - {extent}" * self.chance(0.15)

    def source_for(self, target):
        """What to assign to the expression `target`."""
        to = np.asarray(self.value_of(target))
        text = self.fitting(to.shape, to)
        if self.chance(0.3):
            text = f"{text} {self.random.choice('+-*')} {self.fitting(to.shape, to)}"
        source = np.asarray(self.value_of(text))
        _require(_converts_exactly(source, to.dtype) and source.dtype.name not in self.lacking)
        # Along one axis numpy copies in place, which is wrong if the two steps differ.
        if to.ndim == 1 and source.strides[-1:] != to.strides and np.may_share_memory(source, to):
            text += ".copy()"
        return text

    # Steps that read

    def view(self):
        random, (name, x) = self.random, self.pick()
        axis, order = self.axis(x), random.sample(range(x.ndim), x.ndim)
        factor = random.choice([n for n in (1, 2, 2, 3, 4, 8) if x.shape[axis] % n == 0])
        split = list(x.shape)
        split[axis % x.ndim : axis % x.ndim + 1] = random.sample([factor, -1], 2)
        windows = [f"{name}[{self.window(x.shape, self.part_of(x.shape))}]" for _ in range(7)]
        others = [
            f"{name}[: {name}.shape[0] // 2]",
            f"{name}[..., {random.choice(['1:', ':-1', '::2', '1::2', '::-1', '0', '-1'])}]",
            f"{name}.T",
            f"{name}.transpose({order})",
            f"np.flip({name}, {axis})",
            f"np.expand_dims({name}, {axis})",
            f"{name}.reshape({split})",
            f"{name}.reshape({random.choice([-1, (-1, x.shape[-1]), x.shape[::-1]])})",
            f"np.split({name}, {factor}, {axis})[{random.randrange(factor)}]",
            f"np.broadcast_to({name}, (2, *{name}.shape))",
            f"{name}.view(np.int{8 * x.itemsize})" if x.dtype.kind in "iu" else f"{name}[None]",
        ]
        self.define(random.choice(windows + others))

    def rearrange(self):
        random, (name, x) = self.random, self.pick()
        axis, dtype = self.axis(x), random.choice(self.dtypes)
        _require(_converts_exactly(x, dtype))
        widths = [(random.choice([0, 0, 1, 3]), random.choice([0, 1, 2])) for _ in x.shape]
        choices = [
            *[f"{name}.copy()", f"{name}.astype({dtype!r})"] * 2,
            f"{name}.flatten()",
            f"np.roll({name}, {random.randint(-3, 5)}, {axis})",
            f"np.repeat({name}, {random.randint(2, 3)}, {axis})",
            f"np.tile({name}, {random.choice([2, (2, 1)])})",
            f"np.pad({name}, {widths}, constant_values={self.number(x)})",
            f"np.diff({name}, axis={axis})",
            f"np.{random.choice(['zeros', 'ones'])}_like({name})",
        ]
        if "gather" not in self.lacking:
            mode = random.choice(["edge", "reflect", "symmetric", "wrap"])
            choices.append(f"np.pad({name}, {widths}, {mode!r})")
        if x.ndim > 1:
            choices.append(f"{name}.diagonal({random.randint(-2, 2)}, {axis}, {self.axis(x)})")
            choices.append(f"np.{random.choice(['tril', 'triu'])}({name}, {random.randint(-1, 2)})")
        self.define(random.choice(choices))

    def padded(self, name, x, axes):
        """Half the time, with a constant at the ends of these axes."""
        ends = [[self.random.choice([0, 1, 1, 2, 20]) for _ in "lh"] for _ in x.shape]
        widths = [pair if axis in axes else [0, 0] for axis, pair in enumerate(ends)]
        return self.random.choice(
            [name, f"np.pad({name}, {widths}, constant_values={self.number(x)})"]
        )

    def slide(self):
        """Windows with strides and dilations, which are mostly pooled or weighed."""
        random, (name, x) = self.random, self.pick()
        axes = random.sample(range(x.ndim), random.randint(1, min(x.ndim, 3)))
        sizes = [random.choice([1, 2, 3, 3, 4, 5, 9, 40]) for _ in axes]
        steps = [
            random.choice([1, 1, 1, 2, 2, 3, 40, -1]) if a in axes else 1 for a in range(x.ndim)
        ]
        steps += [random.choice([1, 1, 1, 2, -1]) for _ in axes]
        key = ", ".join(f"::{step}" for step in steps)
        text = f"windows({self.padded(name, x, axes)}, {sizes}, {axes})[{key}]"
        taps, last = self.value_of(text), tuple(range(-len(axes), 0))
        _require(taps.size <= 60 * max(math.prod(self.shape), 500))
        if self.chance(0.4) and x.dtype.kind != "b":
            shape = [n if a >= x.ndim or self.chance(0.2) else 1 for a, n in enumerate(taps.shape)]
            shape = [1 if axis in axes else n for axis, n in enumerate(shape)]
            seed = random.randrange(100)
            self.run(f"w{len(self.lines)} = data({x.dtype.name!r}, {shape}, {seed}, 2)")
            text = f"({text} {random.choice('+*')} w{len(self.lines) - 1})"
        function = random.choice(["sum", "sum", "max", "max", "min", "any", "argmax", None])
        _require(function != "sum" or _sums_exactly(self.value_of(text), last))
        self.define(
            f"{text}.{function}({-1 if function == 'argmax' else last})" if function else text
        )

    def stencil(self):
        """Several steps leave temporaries, which strips compute with a halo."""
        name, _ = self.pick()
        for _ in range(self.random.choice([1, 2, 2, 3])):
            name = self.stencil_step(name, self.values[name])

    def stencil_step(self, name, x):
        random = self.random
        axes = range(x.ndim)[-random.randint(1, 4) :]
        source = self.padded(name, x, axes) if self.chance(0.6) else name
        source = source if source == name else self.define(source)
        reaches = [random.choice([0, 1, 2, 2, 9]) * (axis in axes) for axis in range(x.ndim)]

        def shifted():
            starts = [random.randint(0, reach) for reach in reaches]
            ends = (f"{at}:{at - reach or ''}" for at, reach in zip(starts, reaches, strict=True))
            return f"{source}[{', '.join(ends)}]"

        high, low = (f"np.{name}({shifted()}, {shifted()})" for name in ("maximum", "minimum"))
        for _ in range(24 * self.chance(0.1)):  # Native code cuts so many ops into blocks.
            high = f"np.maximum({high}, {shifted()} - {random.randint(0, 3)})"
        return self.define(f"{high} - {low}")

    def join(self):
        (name, x), parts = self.pick(), []
        axis, stacks = self.axis(x), self.chance(0.4)
        for _ in range(self.random.choice([1, 1, 2, 4])):
            shape = list(x.shape)
            shape[axis] = shape[axis] if stacks else self.random.choice([1, 2, shape[axis]])
            part = self.fitting(tuple(shape), x)
            if np.shape(self.value_of(part)) == tuple(shape):
                parts.append(part + self.random.choice(["", "", " * 2"]))
        parts.insert(self.random.randint(0, len(parts)), name)
        _require(len(parts) > 1)
        self.define(f"np.{'stack' if stacks else 'concatenate'}([{', '.join(parts)}], {axis})")

    def unary(self):
        name, x = self.pick(rank=0)
        forms = ["-{}", "abs({})", "{} + 1", "{} * 2", "3 - {}", "{} > 0", "np.clip({}, 0, 2)"]
        forms += ["{} * 0.5", "np.floor({} / 4)"] if is_float(x) else ["{} // 3", "{} % 5", "~{}"]
        self.define(self.random.choice(forms).format(name))

    def binary(self):
        name, x = self.pick()
        forms = ["{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} < {1}", "{0} == {1}"]
        forms += ["np.maximum({0}, {1})", "np.minimum({0}, {1})", "np.where({0} > 0, {0}, {1})"]
        forms += ["np.gcd({0}, {1})", "np.lcm({0}, {1})"] * (x.dtype.kind in "iu")
        if self.chance(0.3):
            name = f"{name}[{self.window(x.shape, self.part_of(x.shape))}]"
        other = self.fitting(self.value_of(name).shape, x)
        self.define(self.random.choice(forms).format(name, other))

    def reduce(self):
        random, (name, x) = self.random, self.pick()
        function = random.choice(["sum"] * 4 + ["max", "min", "argmax", "argmin", "any", "prod"])
        axes = [self.axis(x)] * 4 + [None]
        axes += [tuple(random.sample(range(x.ndim), min(x.ndim, 2)))] * (function in ("sum", "max"))
        axis, keeps = random.choice(axes), self.chance(0.5)
        _require(function != "sum" or _sums_exactly(x, axis))
        _require(function != "prod" or _multiplies_exactly(x, axis))
        total = self.define(f"{name}.{function}(axis={axis}{', keepdims=True' * keeps})")
        if keeps and self.chance(0.6):
            self.define(f"{name} - {total}")

    def normalise(self):
        """Reductions along different axes in turn, each of which is broadcast back."""
        name, x = self.pick()
        _require(x.ndim > 1 and x.dtype != bool)
        axes = sorted(range(x.ndim), key=x.shape.__getitem__)[:2]
        for turn in range(self.random.randint(3, 4)):
            axis, function = axes[turn % 2], self.random.choice(["sum", "max", "min"])
            _require(function != "sum" or _sums_exactly(self.values[name], axis))
            total = f"{name}.{function}(axis={axis}, keepdims=True).astype({name}.dtype)"
            name = self.define(f"{name} - {total}")

    def write_back(self):
        """A concat over the array from which its pieces come, some of them unchanged."""
        name, x = self.pick(written=True)
        _require(x.size and x.dtype != bool)
        axis = self.random.randrange(x.ndim)
        cuts = [0, *sorted(self.random.randint(0, x.shape[axis]) for _ in "ab"), ""]
        pieces = [
            f"{'-' * self.chance(0.4)}{name}[{':, ' * axis}{start}:{end}]"
            for start, end in pairwise(cuts)
        ]
        self.run(f"{name}[...] = np.concatenate([{', '.join(pieces)}], axis={axis})")

    def scan(self):
        name, x = self.pick()
        axis = self.axis(x)
        function = self.random.choice(
            ["cumsum"] * 4 + ["cumprod", "maximum.accumulate", "minimum.accumulate"]
        )
        _require(function != "cumsum" or _sums_exactly(x, axis))
        _require(function != "cumprod" or _multiplies_exactly(x, axis))
        self.define(f"np.{function}({name}, axis={axis})")

    def sort(self):
        random, (name, x) = self.random, self.pick()
        # ml_dtypes sorts a NaN wherever it happens to fall.
        _require(x.dtype.kind != "V" or not np.isnan(x).any())
        axis, function = self.axis(x), random.choice(["sort", "sort", "argsort"])
        ordered = self.define(f"np.{function}({name}, axis={axis}, kind='stable')")
        for _ in range(random.choice([0, 1, 1, 2])):
            k = random.choice([1, 2, 5, 8, 33, 64, 65])
            key = random.choice([f":{k}", f":{k}", f"-{k}:", "0", "-1", f":-{k + 1}:-1"])
            if self.chance(0.2):  # A median, or some columns around it.
                middle = x.shape[axis] // 2
                key = random.choice([f"{middle}", f"{middle}:{middle + k}", f"{middle}::-{k}"])
            part = self.define(f"{ordered}[{':, ' * (axis % x.ndim)}{key}]")
            if function == "argsort" and ":" in key and self.chance(0.5):
                self.define(f"np.take_along_axis({name}, {part}, {axis})")

    def gather(self):
        name, x = self.pick()
        axis = self.axis(x) % x.ndim
        if self.chance(0.3):
            shape = (*x.shape[:axis], self.random.choice([1, x.shape[axis]]), *x.shape[axis + 1 :])
            self.define(f"np.take_along_axis({name}, {self.indices(x.shape[axis], shape)}, {axis})")
        elif x.ndim > 1 and self.chance(0.4):
            self.define(f"{name}[{self.key_of_points(name, x)}]")
        elif x.dtype.kind in "iu" and self.chance(0.3):
            size = self.random.choice([16, 48, 256])
            table = f"np.asarray(data('int8', {size}, 0, 100), like={name})"
            self.define(f"{table}[{name}.astype('int16') % {2 * size} - {size}]")
        elif self.chance(0.1):
            _require(x.size and (x.dtype.kind != "V" or not np.isnan(x).any()))
            row = f"np.sort({name}[{'0, ' * (x.ndim - 1)}:], kind='stable')"
            self.define(
                f"np.searchsorted({row}, {name}, {self.random.choice(['left', 'right'])!r})"
            )
        else:
            self.define(f"{name}[{self.key_with_indices(x)}]")

    def key_with_indices(self, x):
        axis = self.random.randrange(x.ndim)
        key = [self.slice_of(n, n - (n > 1 and self.chance(0.3))) for n in x.shape[:axis]]
        key.append(self.indices(x.shape[axis]))
        indices = np.asarray(self.value_of(key[-1]))
        _require(indices.size * x.size // x.shape[axis] <= 3 * max(x.size, 500))
        if axis + 1 < x.ndim and self.chance(0.25):
            key.append(self.indices(x.shape[axis + 1], indices.shape))
        return ", ".join(key)

    def key_of_points(self, name, x):
        """Indices that broadcast against each other, with whole axes and an `arange` among them."""
        random, counted = self.random, self.random.randrange(x.ndim + 1)
        shape = [random.choice([2, 3, 17]) for _ in range(random.randint(1, 3))]
        dim, key = random.randrange(len(shape)), []
        shape[dim] = x.shape[counted] if counted < x.ndim else shape[dim]
        for axis, extent in enumerate(x.shape):
            own = tuple(n if self.chance(0.6) else 1 for n in shape)
            spread = ", ".join(":" if d == dim else "None" for d in range(len(shape)))
            if axis == counted:
                key.append(f"np.arange({name}.shape[{axis}], like={name})[{spread}]")
            else:
                key.append(":" if self.chance(0.3) else self.indices(extent, own))
        return ", ".join(key)

    def crowd(self):
        """One kernel of many inputs, which are windows or gathered rows of one array."""
        name, x = self.pick(rank=2)
        _require(x.dtype != bool and len(x) > 13)
        terms = [f"{name}[{k}:{k - 13}]" for k in range(13)]
        if "gather" not in self.lacking and self.chance(0.6):
            rows = self.define(self.indices(len(x), (len(x),)))
            terms = [f"{name}[{rows}[{k}:{k - 13}]]" for k in range(13)]
        total = terms[0]
        for term in terms[1:]:
            total = f"np.minimum(np.maximum({total}, {term}) - 1, {term} * 2 + 1)"
        self.define(total)

    def interleave(self):
        name, x = self.pick()
        axis = self.random.randrange(x.ndim)
        whole = self.define(f"np.zeros_like(np.repeat({name}, 2, {axis}))")
        even, odd = (f"{whole}[{':, ' * axis}{lane}::2]" for lane in (0, 1))
        self.run(f"{even} = {name}")
        self.run(f"{odd} = {self.source_for(odd)}")

    def in_short_rows(self, *block):
        """An array's elements as many blocks of this shape, and the name of that."""
        name, x = self.pick()
        count = x.size // math.prod(block)
        _require(count)
        text = f"{name}.flatten()[:{count * math.prod(block)}].reshape({(count, *block)})"
        name = self.define(text)
        return name, self.values[name]

    def channels(self):
        """What is done to pixels and points: several short axes lie inside a long one."""
        random = self.random
        name, x = self.in_short_rows(*(random.choice([1, 2, 2, 3, 3, 4]) for _ in "ab"))
        forms = ["{0}.mT.flatten()", "{0}.max(1)", "{0}.argmin(1)", "{0} - {0}.min(-1)[..., None]"]
        forms += ["np.repeat({0}, 2, 0)", "np.maximum.accumulate({0}, 1)", "{0}[::-1, :, ::-1] * 2"]
        forms += ["np.concatenate([{0}, {0}[..., :2] * 2], -1)", "np.pad({0}, [{1}, {1}, (0, 0)])"]
        forms += ["np.pad({0}, [(0, 0), (0, 0), {1}], constant_values=1)"]
        if "gather" not in self.lacking:
            forms += [f"{name}[{self.indices(len(x))}]", f"{name}[{self.indices(len(x))}].max(1)"]
            forms += ["np.pad({0}, [{1}, (0, 0), (0, 0)], 'edge')", "{0}[..., [0, -1, 0]]"]
        forms += ["np.sort({0}, 1)"] * ("sort" not in self.lacking and x.dtype.kind != "V")
        self.define(random.choice(forms).format(name, (random.randint(0, 2), 1)))

    def shallow_product(self):
        name, x = self.in_short_rows(self.random.randint(1, 4), self.random.randint(1, 4))
        _require(x.dtype.kind != "V" and np.isfinite(x).all())
        _require(_sums_exactly(x, ()) and _sums_exactly(x * x, -1))
        self.define(f"{name} @ {name}{self.random.choice(['', '[0]'])}.mT")

    def matmul(self):
        name, x = self.pick(rank=2)
        _require(x.shape[-2] <= 300 and x.dtype.kind == "f" and np.isfinite(x).all())
        _require(_sums_exactly(x, ()) and _sums_exactly(x * x, -1))
        self.define(f"{name} @ {name}.mT")

    def inexact(self):
        name, x = self.pick()
        _require(x.dtype == np.float32 and x.size and np.abs(_finite(x)).max() < 1e4)
        axis = self.axis(x)
        along = f"axis={axis}, keepdims=True"
        forms = [
            "(e := np.exp({0} - {0}.max({1}))) / e.sum({1})",
            "{0} / np.sqrt(({0} * {0}).mean({1}) + 1)",
            "{0}.var({1})",
            "np.tanh({0}) * {0}",
            "np.sin({0} * 4096)",
            "np.log1p(np.exp(-abs({0}))) + np.expm1(np.tanh({0}))",
        ]
        # numpy's own running total drifts along a long axis.
        forms += ["np.logaddexp.accumulate({0}, {2})"] * 2 * (x.shape[axis] < 3000)
        self.run(f"close += [{self.random.choice(forms).format(name, along, axis)}]")

    def bad_index(self):
        """numpy raises here, so the call must be refused."""
        name, x = self.pick()
        _require(x.size)
        indices = self.indices(x.shape[0], (2,))
        self.value_of(f"{name}[{indices}]")
        self.lines.append(f"    exact += [{name}[{indices} + {2 * x.shape[0]}]]  # Out of bounds.")

    # Steps that write

    def write_window(self):
        name, x = self.pick(written=True)
        sizes = self.part_of(x.shape)
        target = f"{name}[{self.window(x.shape, sizes)}]"
        source = self.source_for(target)
        if self.chance(0.4):
            source = f"{name}[{self.window(x.shape, sizes)}]"
            to, part = (np.asarray(self.value_of(text)) for text in (target, source))
            source += ".copy()" * (to.ndim == 1 and to.strides != part.strides)
        self.run(f"{target} {self.random.choice(['=', '=', '=', '+=', '*=', '-='])} {source}")

    def write_whole(self):
        name, x = self.pick(written=True)
        forms = ["{0}[...] = {1}", "{0} += {1}", "{0} *= {1}", "np.maximum({0}, {1}, out={0})"]
        # With AVX-512, the default sort of numpy 2.4 misplaces some float16 values.
        sort = "{0}.sort(kind='stable')" if x.dtype == np.float16 else "{0}.sort()"
        forms += ["np.copyto({0}, {1})"] + [sort] * (
            x.dtype.kind != "V" and "sort" not in self.lacking
        )
        self.run(self.random.choice(forms).format(name, self.source_for(name)))

    def write_masked(self):
        name, x = self.pick(written=True)
        mask = f"np.broadcast_to({self.fitting(x.shape, x)}, {name}.shape) > 0"
        mask = f"{name} < 1" if self.chance(0.5) else mask
        if self.chance(0.2):
            self.define(mask)
            self.run(f"{name}[{self.names[-1]}] = {name}[::-1][{self.names[-1]}] * 2")
        elif self.chance(0.6):
            self.run(f"{name}[{mask}] {self.random.choice(['=', '+='])} {self.number(x)}")
        else:
            self.run(f"np.copyto({name}, {self.source_for(name)}, where={mask})")

    def scatter(self):
        name, x = self.pick(written=True)
        if self.chance(0.2):
            axis = self.axis(x) % x.ndim
            indices = self.indices(x.shape[axis], (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
            source = self.source_for(f"np.take_along_axis({name}, {indices}, {axis})")
            self.run(f"np.put_along_axis({name}, {indices}, {source}, {axis})")
            return
        key = self.key_with_indices(x)
        source = self.source_for(f"{name}[{key}]")
        if self.chance(0.6):
            # Of equal indices, numpy takes the last in their memory, and promises no order.
            for part in map(np.asarray, self.value_of(f"np.index_exp[{key}]")):
                _require(part.flags.c_contiguous or len(np.unique(part)) == part.size)
            self.run(f"{name}[{key}] {self.random.choice(['=', '=', '+='])} {source}")
            return
        function = self.random.choice(["add", "add", "maximum", "multiply", "bitwise_xor"])
        updates = np.broadcast_to(self.value_of(source), self.value_of(f"{name}[{key}]").shape)
        _require(updates.dtype == x.dtype and _sums_exactly(updates, ()))
        _require(function in ("add", "maximum") or not is_float(x) or x.dtype == np.float32)
        _require(function != "add" or _sums_exactly(x, (), np.abs(_finite(updates)).sum()))
        source = f"np.broadcast_to({source}, {updates.shape})"
        self.run(f"np.{function}.at({name}, np.s_[{key}], {source})")

    def swap(self):
        name, x = self.pick(written=True)
        sizes = self.part_of(x.shape)
        one, other = (f"{name}[{self.window(x.shape, sizes)}]" for _ in range(2))
        self.run(f"{one}, {other} = {other}.copy(), {one}.copy()")

    def recurrence(self):
        name, x = self.pick(written=True)
        axis = self.random.randrange(x.ndim)
        here, before = (f"{name}[{':, ' * axis}{index}]" for index in ("i", "i - 1"))
        _require(x.dtype != bool and x.shape[axis] > 1)
        step = self.random.choice([f"{here} += {before}", f"{before} = {here}", f"{here} *= 2"])
        self.run(f"for i in range(1, {min(x.shape[axis], self.random.choice([3, 5, 12]))}): {step}")

    def write_with_out(self):
        name, x = self.pick(written=True)
        sizes = [1 if n is None else n for n in self.part_of(x.shape)]
        target, source = (f"{name}[{self.window(x.shape, sizes)}]" for _ in range(2))
        if self.chance(0.3):
            _require(_sums_exactly(self.value_of(source), -1))
            self.run(f"np.cumsum({source}, -1, {name}.dtype, out={target})")
        else:
            self.run(f"np.add({source}, {self.source_for(target)}, out={target})")
