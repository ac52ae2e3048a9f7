"""Draws random inputs, choosing dynamic sizes that satisfy the function's requirements."""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument

from hfusion_py.analysis.shapes import Requirement, Shapes
from hfusion_py.analysis.sizes import Atom, Size, atoms_of, product, substitute, terms_of
from hfusion_py.check.runs import converted
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.vec.host import RELATIONS
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.arguments import Parameter
from hfusion_py.runtime.memory import require_memory
from hfusion_py.runtime.program import parameters_of

Shape = tuple[int, ...]

_SIZES = (4096, 1024, 256, 64, 16, 8, 4, 2, 1)
"""Tried in turn for the dynamic sizes that nothing fixes."""
_ENOUGH_ELEMENTS = 1 << 22
_CHUNK = 1 << 20


def draw_inputs(
    module: ModuleOp,
    function: FuncOp,
    given: Mapping[int, Array],
    shapes: Mapping[int, Shape],
    size: int | None,
    seed: int,
) -> list[Array]:
    """Every argument. `shapes` fixes some arguments' sizes, and `size` those that stay free."""
    parameters, _ = parameters_of(function)
    wanted = {n: parameter for n, parameter in enumerate(parameters) if n not in given}
    chosen = {n: tuple(size or 0 for size in parameter.shape) for n, parameter in wanted.items()}
    numbers: dict[int, int] = {}
    if any(None in p.shape or (p.is_scalar and p.element.is_int) for p in wanted.values()):
        chosen, numbers = size_chooser(module, function, given, shapes)(size)
    needed = sum(prod(chosen[n]) * parameter.element.bytes for n, parameter in wanted.items())
    require_memory(needed, "drawing the inputs", location_of(function))

    def input_of(number: int, parameter: Parameter) -> Array:
        if number in given:
            return given[number]
        if number in numbers:
            return parameter.accept(numbers[number])
        return _draw(parameter, chosen[number], np.random.default_rng([seed, number]))

    return [input_of(number, parameter) for number, parameter in enumerate(parameters)]


def size_chooser(
    module: ModuleOp, function: FuncOp, given: Mapping[int, Array], shapes: Mapping[int, Shape]
) -> Callable[[int | None], tuple[dict[int, Shape], dict[int, int]]]:
    """Given a size for those that stay free, it gives the shapes and the integers."""
    return _Solver(converted(module, function.sym_name.data)[1], given, shapes).choose


def _draw(parameter: Parameter, shape: Shape, random: np.random.Generator) -> Array:
    element, array = parameter.element, np.empty(shape, parameter.element.dtype)
    for start in range(0, array.size, _CHUNK):
        part = array.reshape(-1)[start : start + _CHUNK]
        if element.is_float:
            part[:] = random.standard_normal(part.size, "f8" if element.bits == 64 else "f4")
        elif element.is_bool:
            part[:] = random.integers(0, 2, part.size)
        elif parameter.is_scalar:  # Often a count or a shift, which a huge value would spoil.
            part[:] = random.integers(1, 5)
        else:
            part[:] = np.frombuffer(random.bytes(part.nbytes), element.dtype)
    return array


class _Solver:
    """Finds sizes for the arguments, and values for the integers among them that are sizes."""

    def __init__(
        self, function: FuncOp, given: Mapping[int, Array], shapes: Mapping[int, Shape]
    ) -> None:
        analysis = Shapes(function.body.block)
        self.shapes = [analysis.shape(argument) for argument in function.args]
        tensors = [*function.args, *(result for op in function.body.ops for result in op.results)]
        counts = {product(analysis.shape(value)) for value in tensors}
        self.counts = [count for count in counts if not isinstance(count, int)]
        """The element count of each tensor that depends on a dynamic size."""
        stated = [  # A lowered function spells its requirements out.
            Requirement(op, op.relation.data, tuple(map(analysis.index, op.indices)), "")
            for op in function.body.ops
            if isinstance(op, vec.CheckOp)
        ]
        self.requirements = [
            requirement
            for requirement in (*analysis.requirements, *stated)
            if all(isinstance(a.value, BlockArgument) for a in _atoms(*requirement.sizes))
        ]
        atoms = _atoms(
            *(size for shape in self.shapes for size in shape),
            *(size for requirement in self.requirements for size in requirement.sizes),
        )
        self.argument = {a: a.value.index for a in atoms if isinstance(a.value, BlockArgument)}
        known = {**shapes, **{number: array.shape for number, array in given.items()}}
        self.fixed: dict[Atom, Size] = {}
        for atom, number in self.argument.items():
            if atom.dim is not None and number in known:
                self.fixed[atom] = known[number][atom.dim]
            elif number in given:
                self.fixed[atom] = int(given[number])
        # A size that is a sum or a product of others is best chosen last.
        solved = {
            atom
            for argument, shape in zip(function.args, self.shapes, strict=True)
            for written, simplest in zip(shape, analysis.of(argument), strict=True)
            if written != simplest
            for atom in atoms_of(written)
        }
        self.order = sorted(self.argument, key=lambda atom: (atom in solved, atom.dim is None))

    def choose(self, size: int | None) -> tuple[dict[int, Shape], dict[int, int]]:
        """Gives shapes and integers. If no choice is valid, the run reports what fails."""
        tries = [
            self._assign(n, k) for n in (_SIZES if size is None else [size]) for k in (n, 1, 0)
        ]
        usable = [values for values in tries if self._holds(values)] or tries[:1]

        def growth(values: dict[Atom, Size]) -> int:
            counts = (substitute(count, values) for count in self.counts)
            return max([_ENOUGH_ELEMENTS, *(n for n in counts if isinstance(n, int))])

        values = min(usable, key=growth)
        numbers = {n: _number(values[a]) for a, n in self.argument.items() if a.dim is None}
        return self._shapes(values), numbers

    def _assign(self, size: int, integer: int) -> dict[Atom, Size]:
        values = dict(self.fixed)
        equations = [r.sizes[0] - r.sizes[1] for r in self.requirements if r.relation == "equal"]
        for atom in self.order:
            if atom not in values:
                equations = _propagate(equations, values)
                values.setdefault(atom, integer if atom.dim is None else size)
        return values

    def _holds(self, values: dict[Atom, Size]) -> bool:
        return all(
            RELATIONS[requirement.relation].holds(
                *(substitute(n, values) for n in requirement.sizes)
            )
            for requirement in self.requirements
        )

    def _shapes(self, values: dict[Atom, Size]) -> dict[int, Shape]:
        return {
            number: tuple(_number(substitute(size, values)) for size in shape)
            for number, shape in enumerate(self.shapes)
        }


def _propagate(equations: list[Size], values: dict[Atom, Size]) -> list[Size]:
    """Solves each `a * x + b = 0` into `values`, and gives the equations that are left."""
    count = -1
    while count != len(values):
        count, left = len(values), []
        for equation in equations:
            equation = substitute(equation, values)
            if len(atoms := atoms_of(equation)) == 1:
                terms = dict(terms_of(equation))
                solution = -terms.get((), 0) // terms[(atoms[0],)]
                values[atoms[0]] = solution if atoms[0].dim is None else max(solution, 0)
            elif atoms:
                left.append(equation)
        equations = left
    return equations


def _atoms(*sizes: Size) -> list[Atom]:
    return list(dict.fromkeys(atom for size in sizes for atom in atoms_of(size)))


def _number(size: Size) -> int:
    assert isinstance(size, int)
    return size
