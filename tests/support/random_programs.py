"""Random programs whose results every backend must give to the bit, with their inputs.

They use only exact functions, and sum only floats whose sums are exact in any order.
"""

from dataclasses import replace
from math import prod

import numpy as np
from support.programs import COMPARES, Dim, Writer, listed

from hfusion_py import HFusionError
from hfusion_py.numerics.compare import same_bits
from hfusion_py.numerics.elements import ELEMENTS

ALL_TYPES = tuple(ELEMENTS)
ASCEND_TYPES = ("i1", "i8", "i16", "i32", "i64", "f16", "bf16", "f32")
SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 12, 13, 31, 67)
MAX_ELEMENTS = 6000
INDICES = ("i32", "i64")
ATOMICS = ("add", "max", "min")

UNARY = {
    "float": ("abs", "negf", "floor", "ceil", "round", "relu", "sqrt", "sign", "square"),
    "int": ("absi", "vnot", "relu", "sign"),
    "bool": ("vnot",),
}
BINARY = {
    "float": ("add", "sub", "mul", "div", "maxf", "minf"),
    "int": (
        *("add", "sub", "mul", "div", "mod", "vand", "vor", "vxor", "shli", "shrsi", "shrui"),
        *("max_signed", "min_unsigned", "floordivsi", "ceildivsi", "gcd"),
    ),
    "bool": ("vand", "vor", "vxor"),
}
COMBINERS = {
    "float": ("maximumf", "minimumf", "maxnumf"),
    "int": ("addi", "addi", "muli", "maxsi", "minui", "xori"),
    "bool": ("ori", "andi"),
}


def kind(value):
    return "bool" if value.element == "i1" else "float" if value.is_float else "int"


class RandomProgram:
    """`random` is a `random.Random`, from a seed or from Hypothesis."""

    def __init__(self, random, types=ALL_TYPES, steps=10, extra_steps=()):
        self.random, self.types, self.writer = random, types, Writer()
        self.dynamic_rate = random.choice((0, 0, 0.4, 1))
        self.memrefs, self.indices, self.bounds = [], {}, {}
        choices = [*STEPS, *INDEXED_STEPS * random.choice((0, 1, 1, 3)), *extra_steps]
        shape = ()
        for _ in range(random.randint(0, 4)):
            shape = self.grown(shape)
        self.values = [self.new_arg(random.choice(types), shape)]
        for _ in range(random.randint(1, steps)):
            value = self.random.choice(self.values[-2:] if self.chance(0.7) else self.values)
            result = random.choice(choices)(self, value)
            if result is not None and prod(result.shape) <= MAX_ELEMENTS:
                self.values.append(result)
        for memory in self.memrefs:
            fitting = [v for v in self.values if v.shape == memory.shape]
            if self.chance(0.7) and fitting:
                written = self.converted(random.choice(fitting), memory.element)
                self.writer.write(self.retyped(written, memory.dynamic), memory)
        extra = random.choices(self.values, k=random.choice((0, 0, 1, 3)))
        self.text = self.writer.text(self.values[-1], *extra)
        self.seed = random.randrange(2**32)

    def chance(self, rate):
        return self.random.random() < rate

    def grown(self, shape):
        sizes = [
            n for n in SIZES if n * prod(shape) <= MAX_ELEMENTS // 4 and (n or self.chance(0.4))
        ]
        return (*shape, self.random.choice(sizes or [1]))

    def new_arg(self, element, shape):
        dynamic = [self.chance(self.dynamic_rate) for _ in shape]
        is_memref = self.chance(0.15)
        value = self.writer.arg(element, shape, dynamic, is_memref)
        if is_memref:
            self.memrefs.append(self.writer.args[-1])
        return value

    def dim(self, size):
        """Static, or an argument."""
        if not self.chance(self.dynamic_rate / 2):
            return Dim(size)
        self.indices[len(self.writer.args)] = size
        return Dim(size, self.writer.arg("index", None).name)

    def inputs(self):
        """Fresh arrays each time."""
        generator, arrays = np.random.default_rng(self.seed), []
        for number, value in enumerate(self.writer.args):
            if value.element == "index":
                arrays.append(np.array(self.indices[number]))
                continue
            element, shape = ELEMENTS[value.element], value.shape or ()
            if value.name in self.bounds:
                arrays.append(generator.integers(*self.bounds[value.name], shape, element.dtype))
                continue
            if element.is_float:
                array = generator.standard_normal(shape) * 8
                odd = generator.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, 2.5, 300], shape)
            else:
                array = generator.integers(
                    0 if element.is_bool else -9, 2 if element.is_bool else 9, shape
                )
                odd = generator.integers(-(2**63), 2**63, shape) >> (64 - element.bits)
            mixed = np.where(generator.random(shape) < 0.05, odd, array)
            arrays.append(np.array(mixed).astype(element.dtype))
        return arrays

    def outcome(self, program):
        """The results, and then the arguments as the call left them."""
        arrays = self.inputs()
        try:
            results = program(*arrays)
        except HFusionError as error:
            if "is out of bounds" not in error.message:
                raise
            results = ()  # A bad index refuses the call, and leaves the arguments as they were.
        return [*(results if isinstance(results, tuple) else [results]), *arrays]

    def assert_same(self, program, expected):
        for number, pair in enumerate(zip(self.outcome(program), expected, strict=True)):
            assert same_bits(*pair), f"array {number}: {pair[0]!r} is not {pair[1]!r}\n{self.text}"

    def converted(self, value, element):
        if value.element == element:
            return value
        if value.is_float and ELEMENTS[element].is_float and element != "f32" != value.element:
            value = self.writer.cast(value, "f32")
        mode = self.random.choice(("rint", "rint", "floor", "ceil", "trunc", "round"))
        return self.writer.cast(value, element, mode, "enable_saturate = true" * self.chance(0.3))

    def retyped(self, value, dynamic):
        text = f"tensor.cast {value.name} : {value.type} to TYPE"
        return self.writer.define(value.element, value.shape, text, tuple(dynamic))

    def partner(self, value, shape=None, element=None):
        shape, element = value.shape if shape is None else shape, element or value.element
        fitting = [other for other in self.values if other.shape == shape]
        if fitting and self.chance(0.7):
            return self.converted(self.random.choice(fitting), element)
        self.values.insert(0, self.new_arg(element, shape))
        return self.values[0]

    def scalar(self, element):
        sources = [v for v in self.values if v.element == element and prod(v.shape)]
        if sources and self.chance(0.25):
            source = self.random.choice(sources)
            place = [self.writer.index(self.dim(self.random.randrange(n))) for n in source.shape]
            text = f"tensor.extract {source.name}[{listed(place)}] : {source.type}"
            return self.writer.define(element, None, text)
        if self.chance(0.3):
            return self.writer.arg(element, None)
        return self.writer.constant(self.random.choice((0, 1, 1, 2, 3, -1)), element)

    def operand(self, value):
        return self.scalar(value.element) if self.chance(0.3) else self.partner(value)

    def unary(self, value):
        init = value if self.chance(0.2) else None
        return self.writer.apply(self.random.choice(UNARY[kind(value)]), value, init=init)

    def binary(self, value, other=None):
        operands = self.random.sample([value, other or self.operand(value)], 2)
        return self.writer.apply(self.random.choice(BINARY[kind(value)]), *operands)

    def select(self, value):
        compare = self.random.choice(COMPARES[: 6 if value.is_float else 10])
        condition = self.writer.apply(compare, value, self.operand(value))
        self.values.append(condition)
        return self.writer.apply("select", condition, self.operand(value), self.operand(value))

    def cast(self, value):
        return self.converted(value, self.random.choice(self.types))

    def bitcast(self, value):
        to = {"i16": "f16", "i32": "f32"}.get(value.element)
        if to is None:
            return None
        return self.writer.structured("hfusion.bitcast", [value], self.writer.like(value, to))

    def atomic(self, value):
        if value.element == "i1":
            return None
        kinds = (*ATOMICS, *(() if value.is_float else ("xor", "umax")))
        return self.writer.store(self.partner(value), value, self.random.choice(kinds))

    def fill(self, value):
        return self.writer.fill(self.scalar(value.element), self.writer.dims(value))

    def arange(self, value):
        if not value.shape:
            return None
        offset, *strides = (
            self.writer.index(self.dim(self.random.randint(0, 5))) for _ in (0, *value.shape)
        )
        init = self.writer.like(value, "i32")
        text = f"hfusion.arange offset[{offset}] strides[{listed(strides)}]"
        text += f" outs({init.name} : TYPE) -> TYPE"
        counted = self.writer.define("i32", init.shape, text, init.dynamic)
        return self.binary(value, self.converted(counted, value.element))

    def axes(self, value):
        count = self.random.randint(1, len(value.shape))
        return sorted(self.random.sample(range(len(value.shape)), count))

    def broadcast(self, value):
        dims, axis = self.writer.dims(value), self.random.randint(0, len(value.shape))
        dims.insert(axis, self.dim(self.grown(value.shape)[-1]))
        return self.writer.broadcast(value, dims, [axis]) if len(dims) <= 5 else None

    def bias(self, value):
        if not value.shape:
            return None
        axes = self.axes(value)
        small = self.partner(value, tuple(n for a, n in enumerate(value.shape) if a not in axes))
        return self.binary(value, self.writer.broadcast(small, self.writer.dims(value), axes))

    def transpose(self, value):
        order = self.random.sample(range(len(value.shape)), len(value.shape))
        return self.writer.transpose(value, order) if order else None

    def collapse(self, value):
        if len(value.shape) < 2:
            return None
        groups = [[0]]
        for axis in range(1, len(value.shape)):
            groups[-1].append(axis) if self.chance(0.6) else groups.append([axis])
        return self.writer.collapse(value, groups) if len(groups) < len(value.shape) else None

    def expand(self, value):
        if not 0 < len(value.shape) < 5:
            return None
        dims, axis = self.writer.dims(value), self.random.randrange(len(value.shape))
        size = value.shape[axis]
        factor = self.random.choice([n for n in range(1, max(size, 2) + 1) if size % n == 0])
        rest = self.writer.arithmetic("divsi", dims[axis], Dim(factor), size // factor)
        dims[axis : axis + 1] = self.random.sample([Dim(factor), rest], 2)
        groups = [[a + (a > axis)] + [a + 1] * (a == axis) for a in range(len(value.shape))]
        return self.writer.expand(value, groups, dims)

    def reshape(self, value):
        flat = self.collapse(value)
        return flat and self.expand(flat)

    def window(self, value):
        offsets, sizes, strides = [], [], []
        for whole in self.writer.dims(value):
            offset, size, stride = Dim(0), whole, Dim(1)
            if whole.size and self.chance(0.6):
                start, step = self.random.randrange(whole.size), self.random.choice((1, 1, 2, 3))
                count = self.random.randint(
                    int(self.chance(0.95)), len(range(start, whole.size, step))
                )
                if self.chance(0.1) and count:
                    start, step = start + (count - 1) * step, -step
                offset, size, stride = self.dim(start), self.dim(count), self.dim(step)
            offsets.append(offset)
            sizes.append(size)
            strides.append(stride)
        return offsets, sizes, strides

    def slice(self, value):
        if not value.shape:
            return None
        offsets, sizes, strides = self.window(value)
        dropped = range(len(sizes)) if self.chance(0.5) else ()
        return self.writer.slice(
            value, offsets, sizes, strides, [a for a in dropped if sizes[a] == Dim(1)]
        )

    def slide(self, value):
        """A view in which some axes have windows, or share a dimension as in a diagonal."""
        if not value.shape or 0 in value.shape:
            return None
        random, (offsets, sizes, steps) = self.random, self.window(value)
        rank, taps = len(sizes), []
        strides = [
            [step if dim == axis else 0 for dim in range(rank)] for axis, step in enumerate(steps)
        ]
        for axis in self.axes(value):
            first, count, step = offsets[axis].size, sizes[axis].size, steps[axis].size
            count = random.randint(min(count, 1), count)
            room = value.shape[axis] - 1 - max(first, first + (count - 1) * step)
            dilation = random.choice((1, 1, 2))
            size = random.randint(1, min(room // dilation + 1, 5))
            sizes[axis] = self.dim(count)
            if not taps or sizes[-1].size > size or self.chance(0.8):
                taps.append(len(sizes))
                sizes.append(self.dim(size))
                strides = [[*row, 0] for row in strides]
            strides[axis][-1] = self.dim(dilation)
        rows = listed(f"[{listed(row)}]" for row in strides)
        text = f"hfusion.view {value.name} offsets [{listed(offsets)}] sizes [{listed(sizes)}] "
        text += f"strides [{rows}] : {value.type} to TYPE"
        shape, dynamic = zip(*((one.size, bool(one.name)) for one in sizes), strict=True)
        windows = self.writer.define(value.element, shape, text, dynamic)
        return self.reduce(windows, taps) if self.chance(0.7) else windows

    def insert(self, value):
        if not value.shape:
            return None
        offsets, sizes, strides = self.window(value)
        piece = self.partner(value, tuple(dim.size for dim in sizes))
        dest = self.writer.like(value) if self.chance(0.15) else value
        return self.writer.insert(piece, dest, offsets, strides)

    def concat(self, value):
        if not value.shape:
            return None
        pieces = [value, *(self.partner(value) for _ in range(self.random.randint(1, 2)))]
        return self.writer.concat(pieces, self.random.randrange(len(value.shape)))

    def pad(self, value):
        if not value.shape:
            return None
        low, high = ([self.random.choice((0, 0, 1, 3)) for _ in value.shape] for _ in "lh")
        filler, indices = (
            self.scalar(value.element),
            listed(f"%i{n}: index" for n in range(len(low))),
        )
        body = f"{{ ^bb0({indices}): tensor.yield {filler.name} : {filler.type} }}"
        text = f"tensor.pad {value.name} low{low} high{high} {body} : {value.type} to TYPE"
        shape = tuple(map(sum, zip(value.shape, low, high, strict=True)))
        return self.writer.define(value.element, shape, text, value.dynamic)

    def reduce(self, value, axes=None):
        if not value.shape:
            return None
        axes, combiner = axes or self.axes(value), self.random.choice(COMBINERS[kind(value)])
        if value.element in ("f16", "f32") and self.chance(0.5):
            whole = self.converted(self.converted(value, "i8"), value.element)
            return self.writer.reduce("addf", whole, axes)
        kept = tuple(n for axis, n in enumerate(value.shape) if axis not in axes)
        init = self.partner(value, kept) if self.chance(0.3) else None
        return self.writer.reduce(combiner, value, axes, init)

    def normalise(self, value, axes=None):
        """The shape of softmax: reductions that are broadcast back."""
        if not value.shape:
            return None
        axes = axes or self.axes(value)
        for _ in range(self.random.randint(1, 3)):
            reduced = self.reduce(value, axes)
            if self.chance(0.5):
                reduced = self.unary(reduced)
            self.values += [value, reduced]
            value = self.binary(
                value, self.writer.broadcast(reduced, self.writer.dims(value), axes)
            )
        return value

    def generic(self, value):
        if value.element not in ("i16", "i32", "i64") or not value.shape:
            return None
        loops = [f"d{axis}" for axis in range(len(value.shape))]
        reduced = self.axes(value) if self.chance(0.5) else []
        kept = [axis for axis in range(len(loops)) if axis not in reduced]
        self.random.shuffle(kept)
        dims, t = self.writer.dims(value), value.element
        init = self.writer.fill(self.scalar(t), [dims[axis] for axis in kept])
        maps = [
            f"affine_map<({listed(loops)}) -> ({listed(used)})>"
            for used in (loops, [loops[a] for a in kept])
        ]
        iterators = listed(
            '"reduction"' if a in reduced else '"parallel"' for a in range(len(loops))
        )
        loop = self.random.randrange(len(loops))
        body = (
            f"{{ ^bb0(%x: {t}, %acc: {t}): %i = linalg.index {loop} : index"
            f" %n = arith.index_cast %i : index to {t} %m = arith.muli %x, %n : {t}"
            f" %s = arith.addi %acc, %m : {t} linalg.yield %s : {t} }} -> TYPE"
        )
        head = (
            f"linalg.generic {{indexing_maps = [{listed(maps)}], iterator_types = [{iterators}]}}"
        )
        return self.writer.structured(head, [value], init, body)

    def along_axis(self, table, same_size=False):
        """An axis, indices into it, and the attribute that says what becomes of bad ones."""
        axis, shape = self.random.randrange(len(table.shape)), list(table.shape)
        mode, extent = self.random.choice(("keep", "keep", "error", "wrap")), table.shape[axis]
        if not prod(table.shape):  # No result would depend on a bad index, so it may pass.
            mode = "keep"
        shape[axis] = extent if same_size or self.chance(0.5) else self.grown(table.shape)[-1]
        # An index that is the same along some dimensions picks whole rows.
        spread = self.axes(table) if self.chance(0.6) else []
        own = tuple(n for dim, n in enumerate(shape) if dim not in spread)
        indices = self.writer.arg(
            self.random.choice(INDICES), own, [self.chance(self.dynamic_rate) for _ in own]
        )
        slack = 2 if mode == "keep" or self.chance(0.05) else 0
        self.bounds[indices.name] = -extent * (mode == "wrap") - slack, max(extent + slack, 1)
        if spread:
            indices = self.writer.broadcast(indices, list(map(self.dim, shape)), spread)
        return axis, indices, f'hfusion.out_of_range = "{mode}"'

    def gather(self, value):
        if not value.shape:
            return None
        axis, indices, mode = self.along_axis(value)
        init, head = self.partner(value, indices.shape), f"hfusion.gather {{{mode}}}"
        return self.writer.structured(head, [value, indices], init, f"axis = {axis} -> TYPE")

    def scatter(self, value):
        if not value.shape:
            return None
        axis, indices, mode = self.along_axis(value)
        if value.element != "i1" and self.chance(0.5):
            kinds = (*ATOMICS, *(() if value.is_float else ("mul", "xor", "umax")))
            mode += f", atomic_kind = #hfusion.atomic_kind<{self.random.choice(kinds)}>"
        ins, head = [self.partner(value, indices.shape), indices], f"hfusion.scatter {{{mode}}}"
        return self.writer.structured(head, ins, value, f"axis = {axis} -> TYPE")

    def put_concat(self, value):
        """A concat that is only scattered, or only inserted."""
        whole = self.concat(value)
        if whole is None:
            return None
        if self.chance(0.5):
            whole = self.unary(whole)
        table = self.partner(value, whole.shape)
        if self.chance(0.5):
            table = self.partner(value, tuple(2 * n + 1 for n in whole.shape[:2]) + whole.shape[2:])
            steps = [
                Dim(self.random.randint(1, 2) if a < 2 else 1) for a in range(len(whole.shape))
            ]
            offsets = [Dim(int(axis < 2)) for axis in range(len(whole.shape))]
            return self.writer.insert(whole, table, offsets, steps)
        axis, indices, mode = self.along_axis(table, same_size=True)
        head = f"hfusion.scatter {{{mode}}}"
        return self.writer.structured(head, [whole, indices], table, f"axis = {axis} -> TYPE")

    def scan(self, value):
        if not value.shape or value.element == "i1":
            return None
        name = self.random.choice(("sum", "max", "min", "sum" if value.is_float else "prod"))
        if name == "sum" and value.is_float:
            value = self.converted(self.converted(value, "i8"), "f32")
        dim, reverse = self.random.randrange(len(value.shape)), self.flag()
        text = f"hfusion.cum{name} {value.name} : TYPE cum_dims = [{dim}] reverse = {reverse}"
        return self.writer.define(value.element, value.shape, f"{text} -> TYPE", value.dynamic)

    def flag(self):
        return self.random.choice(("true", "false"))

    def sort(self, value):
        if not value.shape or value.element == "i1":
            return None
        head = f"hfusion.sort ins({value.name} : {value.type}) descending = {self.flag()}"
        results = self.writer.pair(f"{head} sort_axis = -1", value, replace(value, element="i32"))
        if self.chance(0.5):
            dims = self.writer.dims(value)
            dims[-1] = Dim(self.random.randint(0, min(dims[-1].size, 9)))
            zeros, ones = [Dim(0)] * len(dims), [Dim(1)] * len(dims)
            results = [self.writer.slice(result, zeros, dims, ones) for result in results]
            if self.chance(0.5):
                taken = [self.partner(value), results[1]]
                head, tail = "hfusion.gather", f"axis = {len(dims) - 1} -> TYPE"
                results[0] = self.writer.structured(head, taken, results[0], tail)
                return self.normalise(results[0], [len(dims) - 1])
        return self.one_of(results)

    def arg_reduce(self, value):
        if not value.shape or value.element == "i1":
            return None
        dims, axis = self.writer.dims(value), self.random.randrange(len(value.shape))
        if not dims.pop(axis).size:
            return None
        inits = [self.writer.empty(t, dims) for t in (value.element, self.random.choice(INDICES))]
        text = (
            f"hfusion.reduce_with_index {{tie_break_left = {self.flag()}}}"
            f" <{self.random.choice(('max', 'min'))}> ins({value.name} : {value.type})"
            f" outs({listed(v.name for v in inits)} : {listed(v.type for v in inits)})"
            f" dimensions = [{axis}]"
        )
        return self.one_of(self.writer.pair(text, *inits))

    def one_of(self, results):
        other, chosen = self.random.sample(results, 2)
        self.values.append(other)
        return chosen


_ELEMENTWISE = (
    "unary",
    "binary",
    "binary",
    "binary",
    "select",
    "cast",
    "bitcast",
    "atomic",
    "fill",
)
_VIEWS = ("broadcast", "bias", "transpose", "collapse", "expand", "reshape", "slice", "arange")
_VIEWS += ("slide",)
_OTHERS = ("insert", "concat", "pad", "reduce", "reduce", "normalise", "normalise", "generic")
STEPS = [getattr(RandomProgram, name) for name in (*_ELEMENTWISE, *_VIEWS, *_OTHERS)]
_INDEXED = ("gather", "gather", "scatter", "scatter", "put_concat", "scan", "sort", "arg_reduce")
INDEXED_STEPS = [getattr(RandomProgram, name) for name in _INDEXED]


class SugaredProgram(RandomProgram):
    """Also has the vendor's newest ops, and those that `hfusion-desugar` rewrites.

    Only the cpu target runs it if it has `control_flow`.
    """

    def __init__(self, random, types=ALL_TYPES, steps=8, control_flow=True):
        names = ["ternary", "stride_load", "stride_store", "scope", "symbols", "jump", "unranked"]
        names += ["diamond", "repeat", "forall", "parallel"] * control_flow
        super().__init__(random, types, steps, [getattr(SugaredProgram, n) for n in names] * 4)

    def emit(self, text):
        self.writer.lines.append(text)

    def fresh(self, prefix):
        return f"{prefix}{len(self.writer.lines)}"

    def inside(self, value):
        """One step on `value`, for a region or a block. It leaves no value that others may use."""
        saved = list(self.values)
        result = self.retyped(self.binary(value), value.dynamic)
        self.values = saved
        return result

    def ternary(self, value):
        if value.element in ("f16", "f32") and self.chance(0.5):  # exact on small whole numbers
            x, y = (self.converted(v, "i8") for v in (value, self.partner(value)))
            function, ins = "fma", [x, y, self.writer.constant(3, "f32")]
            init = self.writer.like(value, "f32")
        else:
            condition = self.writer.apply("vlt", value, self.operand(value))
            function, ins = "select", [condition, value, self.operand(value)]
            init = self.writer.like(value)
        head = f"hfusion.elemwise_ternary {{fun = #hfusion.ternary_fn<{function}>}}"
        return self.writer.structured(head, ins, init)

    def lattice(self, value):
        """A new memref, and the clauses that address a tile like `value` inside it."""
        counts = [self.random.randint(-1, n + 1) for n in value.shape]
        strides = [self.random.choice((0, 1, 2, 5, -1)) for _ in value.shape]
        spans = [s * max(n - 1, 0) for s, n in zip(strides, value.shape, strict=True)]
        offset = self.random.randint(0, 3) - sum(span for span in spans if span < 0)
        size = offset + sum(span for span in spans if span > 0) + 1
        self.writer.arg(value.element, (size,), [self.chance(self.dynamic_rate)], memref=True)
        memory, t = self.writer.args[-1], self.random.choice(INDICES)

        def typed(numbers):
            names = [self.writer.constant(n, t).name for n in numbers]
            return f"{listed(names)} : {listed([t] * len(names))}"

        lists = f"strides([{typed(strides)}]) numels([{typed(counts)}])"
        return f"{memory.name} : {memory.memref}", f"offset({typed([offset])})", lists

    def stride_load(self, value):
        if not value.shape:
            return None
        (memory, offset, lists), other = self.lattice(value), self.scalar(value.element)
        text = f"hfusion.stride_load ins({memory}) outs({value.name} : TYPE) {offset}"
        text += f" other({other.name} : {other.type}) {lists} -> TYPE"
        return self.writer.define(value.element, value.shape, text, value.dynamic)

    def stride_store(self, value):
        if value.shape:
            memory, offset, lists = self.lattice(value)
            tile = f"{value.name} : {value.type}"
            self.emit(f"hfusion.stride_store ins({tile}) outs({memory}) {offset} {lists}")

    def scope(self, value):
        result = self.writer.define(
            value.element, value.shape, "scope.scope : () -> TYPE {", value.dynamic
        )
        self.emit(f"scope.return {self.inside(value).name} : {value.type} }} {{no_inline}}")
        return result

    def symbols(self, value):
        """A tensor whose sizes come only from symbols that are bound to those of `value`."""
        dims, sizes = [], []
        for n, size in enumerate(value.shape):
            extra, name = self.random.randint(0, size), self.fresh("@s")
            text = f"symbol.symbolic_int {name} {{max_val = 99 : i64, min_val = 0 : i64}} : index"
            dims.append(Dim(size - extra, self.writer.define("index", None, text).name))
            sizes.append(f"s{n} + {extra}")
        formula = (
            f"affine_map<()[{listed(f's{n}' for n in range(len(dims)))}] -> ({listed(sizes)})>"
        )
        self.emit(
            f"symbol.bind_symbolic_shape {value.name}, [{listed(dims)}], {formula} : {value.type}"
        )
        return (
            self.writer.slice(value, [Dim(0)] * len(dims), dims, [Dim(1)] * len(dims))
            if dims
            else None
        )

    def label(self, name, value):
        argument = replace(value, name=self.fresh("%in"))
        self.emit(f"{name}({argument.name}: {value.type}):")
        return argument

    def jump(self, value):
        name = self.fresh("^next")
        self.emit(f"cf.br {name}({value.name} : {value.type})")
        return self.label(name, value)

    def unranked(self, value):
        hidden, name = f"tensor<*x{value.element}>", self.fresh("%any")
        self.emit(f"{name} = tensor.cast {value.name} : {value.type} to {hidden}")
        text = f"tensor.cast {name} : {hidden} to TYPE"
        return self.writer.define(value.element, value.shape, text, (True,) * len(value.shape))

    def diamond(self, value):
        condition, side, join = self.scalar("i1"), self.fresh("^side"), self.fresh("^join")
        passed = f"({value.name} : {value.type})"
        self.emit(f"cf.cond_br {condition.name}, {side}{passed}, {join}{passed}")
        self.emit(f"cf.br {join}({self.inside(self.label(side, value)).name} : {value.type})")
        return self.label(join, value)

    def repeat(self, value):
        zero, one, count = (
            self.writer.index(self.dim(n)) for n in (0, 1, self.random.randint(1, 3))
        )
        head, done, i = self.fresh("^head"), self.fresh("^done"), self.fresh("%i")
        self.emit(f"cf.br {head}({zero}, {value.name} : index, {value.type})")
        self.emit(f"{head}({i}: index, {i}.x: {value.type}):")
        result = self.inside(replace(value, name=f"{i}.x"))
        self.emit(f"{i}.next = arith.addi {i}, {one} : index")
        self.emit(f"{i}.more = arith.cmpi slt, {i}.next, {count} : index")
        self.emit(
            f"cf.cond_br {i}.more, {head}({i}.next, {result.name} : index, {value.type}), {done}"
        )
        self.emit(f"{done}:")
        return result

    def forall(self, value):
        """One step on each row."""
        if not value.shape:
            return None
        dims, i, out = self.writer.dims(value), self.fresh("%i"), self.fresh("%out")
        text = f"scf.forall ({i}) in ({dims[0]}) shared_outs({out} = {value.name}) -> (TYPE) {{"
        result = self.writer.define(value.element, value.shape, text, value.dynamic)
        rest = len(dims) - 1
        window = [Dim(0, i), *[Dim(0)] * rest], [Dim(1), *dims[1:]], [Dim(1)] * len(dims)
        row = self.inside(self.writer.slice(value, *window))
        self.emit(
            f"scf.forall.in_parallel {{ tensor.parallel_insert_slice {row.name} into {out}"
            f"{' '.join(f'[{listed(part)}]' for part in window)}"
            f" : {row.type} into {value.type} }} }}"
        )
        return result

    def parallel(self, value):
        """Combines every element, or every other one, and adds that scalar to `value`."""
        if not value.shape or prod(value.shape) > 200:
            return None
        t, counters = value.element, [self.fresh(f"%i{n}_") for n in range(len(value.shape))]
        lower, step = (
            [self.writer.index(Dim(self.random.choice(ns))) for _ in counters]
            for ns in ((0, 1), (1, 2))
        )
        upper, start = list(map(self.writer.index, self.writer.dims(value))), self.scalar(t)
        total = self.writer.define(
            t,
            None,
            f"scf.parallel ({listed(counters)}) = ({listed(lower)}) to ({listed(upper)})"
            f" step ({listed(step)}) init ({start.name}) -> TYPE {{"
            f" %x = tensor.extract {value.name}[{listed(counters)}] : {value.type}"
            " scf.reduce(%x : TYPE) { ^bb0(%a: TYPE, %b: TYPE):"
            f" %c = arith.{self.random.choice(COMBINERS[kind(value)])} %a, %b : TYPE"
            " scf.reduce.return %c : TYPE } }",
        )
        return self.binary(value, total)
