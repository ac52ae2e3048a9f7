"""`x[mask]`, whose length depends on data. It is held as all of `x`, and the mask beside it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.numpy.indexing import Mask
from hfusion_py.frontend.numpy.refusals import depends_on_data
from hfusion_py.frontend.trees import leaves, map_leaves

_ELEMENTWISE = (np.where, np.clip, np.round, np.nan_to_num, np.zeros_like, np.ones_like, np.copy)
_REDUCTIONS = (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.max, np.min)


def _refuse(*args: Any, **options: Any) -> NoReturn:
    raise depends_on_data()


def unmasked(mask: Mask, operand: Any) -> Any:
    """What stands for `operand` at every position, selected or not."""
    builder, rank = mask.value.builder, len(mask.value.shape)
    if type(operand) is Selection:
        own = operand.mask
        if own.axes != mask.axes or not builder.are_equal(own.value.ssa, mask.value.ssa):
            raise depends_on_data()
        return operand.whole
    if any(size != 1 for size in np.shape(operand)[::-1][rank - mask.axes.stop :]):
        raise depends_on_data()
    if np.ndim(operand) > rank - mask.axes.stop + 1:
        raise depends_on_data()
    return operand


class Selection(NDArrayOperatorsMixin):
    """It takes element-wise functions and whole reductions, and can be written under its mask."""

    def __init__(self, whole: Any, mask: Mask) -> None:
        self.whole, self.mask = whole, mask

    def _map(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        args, options = map_leaves(partial(unmasked, self.mask), (args, options))
        result = function(*args, **options)
        return map_leaves(lambda whole: Selection(whole, self.mask), result)

    def _reduce(self, function: Any, *args: Any, **options: Any) -> Any:
        if args or options.keys() - {"dtype", "ddof", "initial"}:
            raise depends_on_data()
        trace = self.whole.owner
        if function in (np.max, np.min) and "initial" not in options:
            self._require_some(function.__name__)
            identity: Value = self.whole.value.identity(f"{function.__name__}f")
            options["initial"] = trace.result(identity)
        return function(self.whole, where=trace.result(self.mask.value), **options)

    def _require_some(self, name: str) -> None:
        trace, mask = self.whole.owner, self.mask.value
        if not trace.tape.standalone:
            message = f"the {name} of no elements is undefined: give initial="
            trace.require(mask.reduce("vor", range(len(mask.shape))), message)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        outs = leaves(options.get("out", ()))
        if method != "__call__" or ufunc.signature or any(type(o) is not Selection for o in outs):
            raise depends_on_data()
        return self._map(ufunc, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in _REDUCTIONS and args and args[0] is self:
            return self._reduce(function, *args[1:], **options)
        if function not in _ELEMENTWISE or "shape" in options:
            raise depends_on_data()
        return self._map(function, *args, **options)

    def __pow__(self, exponent: Any) -> Any:
        return self._map(operator.pow, self, exponent)

    def astype(self, *args: Any, **options: Any) -> Selection:
        return Selection(self.whole.astype(*args, **options), self.mask)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype":
            return self.whole.dtype
        if name.startswith("_"):
            raise AttributeError(name)
        if (function := getattr(np, name, None)) not in (*_ELEMENTWISE, *_REDUCTIONS):
            raise depends_on_data()
        return partial(function, self)

    __len__ = __bool__ = __iter__ = __array__ = __getitem__ = __setitem__ = _refuse
