"""Writes test programs as MLIR text, without going through the compiler under test."""

from dataclasses import dataclass, replace
from math import prod

from hfusion_py.numerics.elements import ELEMENTS

LINALG = {
    *("add", "sub", "mul", "div", "div_unsigned", "max_signed", "min_signed", "max_unsigned"),
    *("min_unsigned", "exp", "log", "abs", "ceil", "floor", "negf", "round", "square"),
}
COMPARES = ("veq", "vne", "vlt", "vle", "vgt", "vge", "vult", "vule", "vugt", "vuge")


@dataclass(frozen=True)
class Value:
    name: str
    element: str
    shape: tuple | None
    """The sizes that the test runs it with; None for a scalar."""
    dynamic: tuple = ()

    @property
    def type(self):
        if self.shape is None:
            return self.element
        sizes = ("?" if hidden else n for n, hidden in zip(self.shape, self.dynamic, strict=True))
        return f"tensor<{''.join(f'{n}x' for n in sizes)}{self.element}>"

    @property
    def memref(self):
        return self.type.replace("tensor", "memref")

    @property
    def is_float(self):
        return ELEMENTS[self.element].is_float


@dataclass(frozen=True)
class Dim:
    size: int
    name: str | None = None
    """The index value that holds it, if it is dynamic."""

    def __str__(self):
        return self.name or str(self.size)


def listed(items):
    return ", ".join(map(str, items))


class Writer:
    def __init__(self, name="main"):
        self.name, self.args, self.declared, self.lines = name, [], [], []

    def arg(self, element, shape, dynamic=None, memref=False):
        dynamic = (False,) * len(shape or ()) if dynamic is None else tuple(dynamic)
        value = Value(f"%arg{len(self.args)}", element, shape, dynamic)
        self.args.append(value)
        self.declared.append(f"{value.name}: {value.memref if memref else value.type}")
        if not memref:
            return value
        read = f"bufferization.to_tensor {value.name} restrict : {value.memref}"
        return self.define(element, shape, read, dynamic)

    def define(self, element, shape, text, dynamic=()):
        """Appends `%n = text`, where TYPE stands for the result's type."""
        value = Value(f"%{len(self.lines)}", element, shape, dynamic)
        self.lines.append(f"{value.name} = {text.replace('TYPE', value.type)}")
        return value

    def pair(self, text, *models):
        """Appends an op whose two results have the types of `models`."""
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name}:2 = {text} -> {listed(model.type for model in models)}")
        return [replace(model, name=f"{name}#{n}") for n, model in enumerate(models)]

    def tensor(self, element, dims, text):
        dynamic = tuple(dim.name is not None for dim in dims)
        return self.define(element, tuple(dim.size for dim in dims), text, dynamic)

    def constant(self, number, element):
        if element == "i1":
            return self.define(element, None, f"arith.constant {str(bool(number)).lower()}")
        literal = f"{number:.9e}" if "f" in element else number
        return self.define(element, None, f"arith.constant {literal} : TYPE")

    def index(self, dim):
        return dim.name or self.constant(dim.size, "index").name

    def arithmetic(self, op, left, right, size):
        if left.name is None and right.name is None:
            return Dim(size)
        text = f"arith.{op} {self.index(left)}, {self.index(right)} : index"
        return Dim(size, self.define("index", None, text).name)

    def dims(self, value):
        def dim(axis):
            text = f"tensor.dim {value.name}, {self.index(Dim(axis))} : {value.type}"
            return self.define("index", None, text).name

        return [Dim(n, dim(a) if value.dynamic[a] else None) for a, n in enumerate(value.shape)]

    def empty(self, element, dims):
        return self.tensor(
            element, dims, f"tensor.empty({listed(d for d in dims if d.name)}) : TYPE"
        )

    def structured(self, head, ins, init, tail="-> TYPE"):
        operands = f"{listed(v.name for v in ins)} : {listed(v.type for v in ins)}"
        text = f"{head} ins({operands}) outs({init.name} : TYPE) {tail}"
        return self.define(init.element, init.shape, text, init.dynamic)

    def like(self, value, element=None):
        return self.empty(element or value.element, self.dims(value))

    def apply(self, function, *operands, init=None):
        """One element-wise op, by its function's name. Numbers become scalar constants."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        element, shaped = (
            values[-1].element,
            max(values, key=lambda v: (v.shape is not None, len(v.shape or ()))),
        )
        ins = [v if isinstance(v, Value) else self.constant(v, element) for v in operands]
        if function == "fma":
            names = ", ".join(value.name for value in ins)
            return self.define(element, shaped.shape, f"math.fma {names} : TYPE", shaped.dynamic)
        if function in COMPARES:
            head, element = (
                f"hfusion.compare {{compare_fn = #hfusion.compare_fn<{function}>}}",
                "i1",
            )
        elif function == "select":
            head = "hfusion.select"
        else:
            dialect = "linalg" if function in LINALG else "hfusion"
            arity = "unary" if len(ins) == 1 else "binary"
            head = f"{dialect}.elemwise_{arity} {{fun = #{dialect}.{arity}_fn<{function}>}}"
        return self.structured(head, ins, init or self.like(shaped, element))

    def cast(self, value, element, mode="rint", flags=""):
        head = (
            f"hfusion.cast {{{flags}{', ' * bool(flags)}round_mode = #hfusion.round_mode<{mode}>}}"
        )
        return self.structured(head, [value], self.like(value, element))

    def store(self, value, into, kind):
        head = f"hfusion.store {{atomic_kind = #hfusion.atomic_kind<{kind}>}}"
        return self.structured(head, [value], into)

    def fill(self, scalar, dims):
        return self.structured("linalg.fill", [scalar], self.empty(scalar.element, dims))

    def broadcast(self, value, dims, axes):
        init = self.empty(value.element, dims)
        return self.structured("linalg.broadcast", [value], init, f"dimensions = {list(axes)}")

    def transpose(self, value, order):
        dims = self.dims(value)
        init = self.empty(value.element, [dims[axis] for axis in order])
        return self.structured("linalg.transpose", [value], init, f"permutation = {list(order)}")

    def reduce(self, combiner, value, axes, init=None):
        """With no `init`, into an empty tensor."""
        kept = [dim for axis, dim in enumerate(self.dims(value)) if axis not in axes]
        head, init = (
            f"linalg.reduce {{ arith.{combiner} }}",
            init or self.empty(value.element, kept),
        )
        return self.structured(head, [value], init, f"dimensions = {list(axes)}")

    def collapse(self, value, groups):
        shape = tuple(prod(value.shape[axis] for axis in group) for group in groups)
        dynamic = tuple(any(value.dynamic[axis] for axis in group) for group in groups)
        text = f"tensor.collapse_shape {value.name} {groups} : {value.type} into TYPE"
        return self.define(value.element, shape, text, dynamic)

    def expand(self, value, groups, dims):
        text = f"tensor.expand_shape {value.name} {groups} output_shape [{listed(dims)}]"
        return self.tensor(value.element, dims, f"{text} : {value.type} into TYPE")

    def slice(self, value, offsets, sizes, strides, dropped=()):
        window = f"[{listed(offsets)}] [{listed(sizes)}] [{listed(strides)}]"
        dims = [dim for axis, dim in enumerate(sizes) if axis not in dropped]
        text = f"tensor.extract_slice {value.name}{window} : {value.type} to TYPE"
        return self.tensor(value.element, dims, text)

    def insert(self, value, dest, offsets, strides):
        window = f"[{listed(offsets)}] [{listed(self.dims(value))}] [{listed(strides)}]"
        text = f"tensor.insert_slice {value.name} into {dest.name}{window} : {value.type} into TYPE"
        return self.define(dest.element, dest.shape, text, dest.dynamic)

    def concat(self, values, axis):
        shape = list(values[0].shape)
        shape[axis] = sum(value.shape[axis] for value in values)
        dynamic = [all(flags) for flags in zip(*(value.dynamic for value in values), strict=True)]
        dynamic[axis] = any(value.dynamic[axis] for value in values)
        text = f"tensor.concat dim({axis}) {listed(v.name for v in values)}"
        text += f" : ({listed(v.type for v in values)}) -> TYPE"
        return self.define(values[0].element, tuple(shape), text, tuple(dynamic))

    def write(self, value, memory):
        """`memory` is the argument behind `arg(..., memref=True)`."""
        self.lines.append(
            f"bufferization.materialize_in_destination {value.name} in writable {memory.name}"
            f" : ({value.type}, {memory.memref}) -> ()"
        )

    def text(self, *results):
        types = listed(value.type for value in results)
        end = f"return {listed(v.name for v in results)} : {types}" if results else "return"
        body = "\n  ".join([*self.lines, end])
        return f"func.func @{self.name}({listed(self.declared)}) -> ({types}) {{\n  {body}\n}}\n"
