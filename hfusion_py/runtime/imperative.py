"""Runs a lowered function with control flow: kernels on a backend, the rest on the reference."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from hfusion_py.analysis.control import ops_under
from hfusion_py.dialect import vec
from hfusion_py.dialect.func import FuncOp
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.types import element_of
from hfusion_py.numerics.elements import Array
from hfusion_py.reference import shapes
from hfusion_py.reference.frame import Frame, Handler
from hfusion_py.reference.handlers import HANDLERS
from hfusion_py.runtime.interpreted import InterpretedFunction
from hfusion_py.runtime.launches import Bind, CompileLaunch, check_views, variants_of
from hfusion_py.runtime.memory import require_memory

_KEPT_SIZES = 128


class ImperativeFunction(InterpretedFunction):
    def __init__(self, module: ModuleOp, function: FuncOp, compile_launch: CompileLaunch) -> None:
        own: dict[type[Operation], Handler] = {
            vec.AllocOp: _alloc,
            vec.CheckOp: _check,
            vec.LaunchOp: self._launch,
        }
        super().__init__(function, {**HANDLERS, **own})
        kernels, self._compile_launch = vec.kernels_of(module), compile_launch
        launches = [op for op in ops_under(function.body.block) if isinstance(op, vec.LaunchOp)]
        self.variants = {launch: variants_of(launch, kernels) for launch in launches}
        self._binders: dict[vec.LaunchOp, Bind] = {}
        for launch, variants in self.variants.items():
            for kernel in variants:
                pairs, written = (
                    zip(kernel.body.block.args, launch.arguments, strict=True),
                    kernel.written(),
                )
                if any(b in written and not isinstance(v.owner, vec.AllocOp) for b, v in pairs):
                    raise error_at(launch, "here a kernel may write only new buffers")

    def _launch(self, op: vec.LaunchOp, frame: Frame) -> Sequence[Array]:
        variants = self.variants[op]
        if op not in self._binders:
            self._binders[op] = lru_cache(_KEPT_SIZES)(self._compile_launch(variants))
        count = len(variants[0].index_args)
        indices = tuple(frame.ints(op.arguments[:count]))
        data = [
            np.require(array, requirements=("C", "A")) for array in frame.all(op.arguments[count:])
        ]
        for variant in variants:
            check_views(variant, indices, [array.size for array in data])
        self._binders[op](indices)(*data)
        return ()


def _alloc(op: vec.AllocOp, frame: Frame) -> Sequence[Array]:
    shape, element = frame.ints(op.indices), element_of(op.result.type)
    shapes.require_valid(shape)
    require_memory(prod(shape) * element.bytes, "this tensor", location_of(op))
    return [np.empty(shape, element.dtype)]


def _check(op: vec.CheckOp, frame: Frame) -> Sequence[Array]:
    if fault := op.fault(frame.ints(op.indices)):
        raise error_at(op, fault)
    return ()
