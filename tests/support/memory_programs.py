"""Random functions on memrefs: whole buffers, views that overlap, loops, branches and asserts.

Every buffer is a square of i32, so that a result is exact and any two of them fit together.
"""

import itertools
import random
from typing import NamedTuple

import numpy as np

import hfusion_py as hf

BUFFERS = ("%a", "%b", "%c")


class Memory(NamedTuple):
    name: str
    type: str


class MemoryProgram:
    """`@f(%a, %b, %c, %k: index, %limit: i32)` returns a tensor. An assert fails above `%limit`."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.side = rng.choice([4, 6, 6, 70])
        self.whole = self.shape(self.side)
        self.has_views, self.has_control = rng.random() < 0.6, rng.random() < 0.5
        self._numbers, self._lines = itertools.count(), []
        self.buffers = [Memory(name, f"memref<{self.whole}>") for name in BUFFERS]
        self.tensors, self.counters = [], ["%k"]
        self.statements(rng.randint(3, 8), depth=0)
        result = self.tensor(self.side)
        arguments = ", ".join(f"{name}: memref<{self.whole}>" for name in BUFFERS)
        self.text = "\n".join(
            [
                f"func.func @f({arguments}, %k: index, %limit: i32) -> tensor<{self.whole}> {{",
                *(f"%c{n} = arith.constant {n} : index" for n in range(3)),
                *self._lines,
                f"return {result} : tensor<{self.whole}>\n}}",
            ]
        )

    def arguments(self, seed):
        rng = np.random.default_rng(seed)
        arrays = rng.integers(-9, 10, (len(BUFFERS), self.side, self.side), np.int32)
        return [*arrays, int(rng.integers(0, 3)), int(rng.choice([0, 2**31 - 1]))]

    def assert_runs_on(self, backend, target):
        reference = hf.compile(self.text, backend="reference")
        program = hf.compile(self.text, backend=backend, target=target)
        for run in range(4):
            expected = outcome(reference, self.arguments(run))
            assert outcome(program, self.arguments(run)) == expected, self.text

    @staticmethod
    def shape(side):
        return f"{side}x{side}xi32"

    def define(self, text):
        self._lines.append(f"{(name := f'%v{next(self._numbers)}')} = {text}")
        return name

    def memory(self, side):
        """A whole buffer, or a view of one."""
        rng, base = self.random, self.random.choice(self.buffers)
        type = f"memref<{self.shape(side)}, strided<[?, ?], offset: ?>>"
        if side == self.side and not (self.has_views and rng.random() < 0.2):
            return base
        if side == self.side or rng.random() < 0.3:
            offset = 0 if side == self.side else rng.choice([1, *self.counters])
            strides = rng.choice([f"1, {self.side}", f"{side}, 1"])
            window = f"to offset: [{offset}], sizes: [{side}, {side}], strides: [{strides}]"
            view = f"memref.reinterpret_cast {base.name} {window} : {base.type} to {type}"
            return Memory(self.define(view), type)
        if rng.random() < 0.3:
            flat = f"memref<{self.side**2}xi32>"
            name = self.define(
                f"memref.collapse_shape {base.name} [[0, 1]] : {base.type} into {flat}"
            )
            wide = f"memref<{side}x{4 * side}xi32>"
            shape = f"[[0, 1]] output_shape [{side}, {4 * side}]"
            base = Memory(
                self.define(f"memref.expand_shape {name} {shape} : {flat} into {wide}"), wide
            )
            window = f"[0, {rng.choice(self.counters)}] [{side}, {side}] [1, 3]"
        else:
            steps = [rng.choice([1, 2]) for _ in range(2)]
            starts = [rng.choice([0, 1, *self.counters] if n == 1 else [0, 1]) for n in steps]
            window = f"[{starts[0]}, {starts[1]}] [{side}, {side}] {steps}"
        return Memory(
            self.define(f"memref.subview {base.name}{window} : {base.type} to {type}"), type
        )

    def tensor(self, side):
        earlier = [name for name, its in self.tensors if its == side]
        if earlier and self.random.random() < 0.6:
            return self.random.choice(earlier)
        source = self.memory(side)
        self.tensors.append(
            (self.define(f"bufferization.to_tensor {source.name} : {source.type}"), side)
        )
        return self.tensors[-1][0]

    def element(self):
        memory, indices = self.memory(self.side), ["%c0", "%c1", *self.counters]
        return f"{memory.name}[{', '.join(self.random.choices(indices, k=2))}] : {memory.type}"

    def statements(self, count, depth):
        scope = self.buffers[:], self.tensors[:]
        kinds = [self.copy, self.add, self.compute, self.move_element, self.allocate, self.check]
        kinds += [self.accumulate, self.transpose]
        kinds += [self.loop, self.branch] * (self.has_control and depth < 2)
        for _ in range(count):
            is_part = self.has_views and self.random.random() < 0.6
            self.random.choice(kinds)(self.side // 2 if is_part else self.side, depth)
        if depth:
            self.buffers, self.tensors = scope

    def copy(self, side, depth):
        source, dest = self.memory(side), self.memory(side)
        self._lines.append(f"memref.copy {source.name}, {dest.name} : {source.type} to {dest.type}")

    def structured(self, op, side, count, tail=""):
        *ins, out = (self.memory(side) for _ in range(count + 1))
        names, types = (", ".join(column) for column in zip(*ins, strict=True))
        self._lines.append(f"{op} ins({names} : {types}) outs({out.name} : {out.type}) {tail}")

    def add(self, side, depth):
        self.structured("linalg.add", side, 2)

    def accumulate(self, side, depth):
        self.structured("hfusion.store {atomic_kind = #hfusion.atomic_kind<add>}", side, 1)

    def transpose(self, side, depth):
        self.structured("linalg.transpose", side, 1, "permutation = [1, 0]")

    def compute(self, side, depth):
        type, value = f"tensor<{self.shape(side)}>", self.tensor(side)
        if self.random.random() < 0.7:
            value = self.define(f"arith.subi {value}, {self.tensor(side)} : {type}")
            self.tensors.append((value, side))
        dest = self.memory(side)
        store = f"bufferization.materialize_in_destination {value} in writable {dest.name}"
        self._lines.append(f"{store} : ({type}, {dest.type}) -> ()")

    def move_element(self, side, depth):
        value = self.define(f"memref.load {self.element()}")
        self._lines.append(f"memref.store {value}, {self.element()}")

    def allocate(self, side, depth):
        source, type = self.memory(self.side), f"memref<{self.whole}>"
        if self.random.random() < 0.3:
            name = self.define(f"bufferization.to_memref {self.tensor(self.side)} : {type}")
        else:
            name = self.define(f"memref.alloc() : {type}")
            self._lines.append(f"memref.copy {source.name}, {name} : {source.type} to {type}")
        self.buffers.append(Memory(name, type))

    def is_small(self):
        value = self.define(f"memref.load {self.element()}")
        return self.define(f"arith.cmpi sle, {value}, %limit : i32")

    def check(self, side, depth):
        self._lines.append(f'cf.assert {self.is_small()}, "too large"')

    def loop(self, side, depth):
        self.counters.append(counter := f"%i{next(self._numbers)}")
        self._lines.append(f"scf.for {counter} = %c0 to %k step %c1 {{")
        self.statements(self.random.randint(1, 3), depth + 1)
        self._lines.append("}")
        self.counters.pop()

    def branch(self, side, depth):
        self._lines.append(f"scf.if {self.is_small()} {{")
        self.statements(self.random.randint(1, 2), depth + 1)
        self._lines.append("}")


def outcome(program, arguments):
    """The error or the result of a call, and what it leaves in the buffers."""
    try:
        result = program(*arguments).tolist()
    except hf.HFusionError as error:
        result = error.location
    return result, [array.tolist() for array in arguments if isinstance(array, np.ndarray)]
