"""Programs written straight in `vec`, so that many kernels can share one build."""

import warnings

import numpy as np

import hfusion_py as hf
from hfusion_py.errors import HFusionWarning
from hfusion_py.lowering.tile import TilePass
from hfusion_py.numerics.compare import same_bits
from hfusion_py.numerics.elements import ELEMENTS


def tile(element, shape="full"):
    return f"!vec.tile<{element}, {shape}>"


def compile_quietly(source, target, backend="ascendc-sim"):
    """With no warning of scalar loops."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HFusionWarning)
        return hf.compile(source, backend=backend, target=target)


class FlatProgram:
    """Kernels over 1-d arguments of one dynamic length, and scalars. Each gives one result."""

    def __init__(self, arrays, scalars=()):
        self.elements = {**arrays, **dict(scalars)}
        self.arrays, self.kernels, self.launches, self.results = arrays, [], [], []

    def add(self, op, operands, result):
        """`op` is applied to the named arguments; an operand "text" is a constant's literal."""
        number, names = len(self.results), [x for x in operands if x in self.elements]
        names = list(dict.fromkeys(names))
        parameters, body, ins = [], [], []
        for name in names:
            element = self.elements[name]
            is_array = name in self.arrays
            kind = f"!vec.buffer<{element}>" if is_array else tile(element, "scalar")
            parameters.append(f"%{name}: {kind}")
            if is_array:
                body.append(f"%{name}.t = vec.load(%{name}) at 0 strides [%n, 1] : {tile(element)}")
        for position, operand in enumerate(operands):
            if operand in self.elements:
                ins.append(f"%{operand}.t" if operand in self.arrays else f"%{operand}")
            else:
                scalar = tile(self.elements[names[-1]], "scalar")
                body.append(f"%c{position} = vec.constant {operand}() : {scalar}")
                ins.append(f"%c{position}")
        shape = "full" if self.arrays.keys() & names else "scalar"
        body.append(f"%value = {op}({', '.join(ins)}) : {tile(result, shape)}")
        body.append("vec.store(%value, %out) at 0 strides [%n, 1]")
        head = ", ".join(["%n: index", *parameters, f"%out: !vec.buffer<{result}>"])
        self.kernels.append(
            f"vec.kernel @k{number}({head}) sizes [1, ?] {{\n" + "\n".join(body) + "\n}"
        )
        passed = ", ".join(["%n", *(f"%{name}" for name in names), f"%r{number}"])
        self.launches.append(f"%r{number} = vec.alloc [%n] : tensor<?x{result}>")
        self.launches.append(f"vec.launch @k{number}({passed})")
        self.results.append(f"tensor<?x{result}>")

    def text(self, target):
        types = {n: f"tensor<?x{e}>" if n in self.arrays else e for n, e in self.elements.items()}
        first, results = next(iter(self.arrays)), ", ".join(self.results)
        arguments = ", ".join(f"%{name}: {type}" for name, type in types.items())
        return "\n".join(
            [
                f'module attributes {{vec.lowered, vec.target = "{target}"}} {{',
                *self.kernels,
                f"func.func @f({arguments}) -> ({results}) {{",
                "%zero = arith.constant 0 : index",
                f"%n = tensor.dim %{first}, %zero : {types[first]}",
                *self.launches,
                f"return {', '.join(f'%r{n}' for n in range(len(self.results)))} : {results}",
                "}}",
            ]
        )


def tiled(text, target, elements):
    passes = [
        "hfusion-convert,hfusion-simplify,hfusion-to-vec,vec-outline-routines",
        TilePass(elements),
    ]
    return hf.to_text(hf.run_passes(text, passes, target=target))


def draw(element, shape, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    low, high = (0, 2) if element == "i1" else (-3, 4)
    return np.random.default_rng(seed).integers(low, high, shape).astype(ELEMENTS[element].dtype)


class Checked:
    def __init__(self, writer, results, target="ascend910b", tile=None):
        self.writer, text = writer, writer.text(*results)
        self.reference = hf.compile(text, backend="reference")
        self.program = compile_quietly(tiled(text, target, tile), target)

    def __call__(self, *args):
        """Gives the model's counters. With no arguments, it draws some of the declared shapes."""
        args = args or [draw(a.element, a.shape, n) for n, a in enumerate(self.writer.args)]
        outcomes = []
        for program in self.program, self.reference:
            copies = [np.array(arg) for arg in args]
            results = program(*copies)
            outcomes.append([*(results if isinstance(results, tuple) else [results]), *copies])
        for number, pair in enumerate(zip(*outcomes, strict=True)):
            assert same_bits(*pair), f"array {number}: {pair}"
        return self.program._executable.counters
