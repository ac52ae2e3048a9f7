"""What a traced function gets in place of an array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hfusion_py.analysis.sizes import product
from hfusion_py.dialect.limits import MAX_OPS
from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend.builder.function import FunctionBuilder, stray_value
from hfusion_py.frontend.builder.types import DType
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.builder.windows import assembled
from hfusion_py.frontend.numpy.indexing import indexed, replaced
from hfusion_py.frontend.numpy.recipes import astype
from hfusion_py.frontend.numpy.refusals import check_same_in_torch, needs_value, unsupported
from hfusion_py.frontend.numpy.scalars import Number, Tape, fixed
from hfusion_py.frontend.specs import as_dtype
from hfusion_py.frontend.trees import is_sequence, leaves

HANDLERS: dict[Any, Callable[..., Any]] = {}
"""What traces each numpy function. `np.ufunc` stands for all ufuncs, `operator.pow` for `**`."""


def handles(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


class Trace:
    """One run of a function on tracers."""

    def __init__(self, locate: Callable[[], Location], standalone: bool) -> None:
        self.builder = FunctionBuilder(locate)
        self.tape = Tape(self.builder, self.result, standalone)
        self.checks: dict[Value, HFusionError] = {}
        """Each is true for data on which numpy would raise that error."""
        self.value_count, self.value_limit = 0, MAX_OPS
        self.has_torch = False
        """Whether an argument is a torch tensor, whose methods the function may have in mind."""

    def count_values(self, count: int) -> None:
        self.value_count += count
        if self.value_count > self.value_limit:
            hint = "work on whole arrays, not in a loop over their parts"
            raise HFusionError("this makes more arrays than one trace may hold", hint=hint)

    def result(self, value: Value) -> Tracer:
        """As from a ufunc, which gives a scalar in place of a 0-d array."""
        return Tracer(self, value, is_scalar=not value.shape)

    def array(self, operand: Any) -> Tracer:
        """`np.asarray`"""
        if type(operand) is Tracer:
            return operand
        return Tracer(self, self.value(operand, dtype_of(operand)))

    def value(self, operand: Any, dtype: DType) -> Value:
        """A tracer, a number or a constant array, converted as numpy converts operands."""
        dtype = as_dtype(dtype)
        if type(operand) is Tracer and operand.owner is self:
            return astype(operand.value, dtype)
        if type(operand) is Number and operand.tape is self.tape:
            return self.tape.value(operand, dtype)
        if type(operand) in (Tracer, Number):
            raise stray_value()
        check_plain(operand)
        with np.errstate(all="ignore"):
            return self.tape.constant(np.asarray(fixed(operand), dtype))


def check_plain(array: object) -> None:
    if isinstance(array, np.matrix) or (isinstance(array, np.ndarray) and hasattr(array, "mask")):
        hint = "pass np.asarray(x), or x.filled() for a masked array"
        raise HFusionError(f"a {type(array).__name__} has operators of its own", hint=hint)


def trace_of(*operands: Any) -> Trace:
    trace: Trace = next(leaf.owner for leaf in leaves(operands) if type(leaf) is Tracer)
    return trace


def stand_in(operand: Any) -> Any:
    """Something small that numpy promotes as it does `operand`."""
    if type(operand) is Tracer:
        ones = np.ones((2,) * min(operand.ndim, 1), operand.dtype)
        return ones[()] if operand.is_scalar else ones
    if type(operand) is Number:
        return type(operand.example)(1)
    if is_sequence(operand) or (isinstance(operand, np.ndarray) and operand.ndim):
        return np.ones(2, np.asarray(fixed(operand)).dtype)
    return operand


def dtype_of(operand: Any) -> DType:
    return as_dtype(np.asarray(stand_in(operand)).dtype)


def _method(function: Any) -> Any:
    def method(self: Tracer, *args: Any, **options: Any) -> Any:
        if self.owner.has_torch:
            check_same_in_torch(function.__name__, self, *args, **options)
        return function(self, *args, **options)

    return method


def _in_place(ufunc: np.ufunc) -> Any:
    def method(self: Tracer, other: Any) -> Any:
        if self.is_scalar:
            return NotImplemented  # Python goes on to the plain operator.
        if ufunc is np.power:
            return self.assign(self**other, "same_kind")
        return ufunc(self, other, out=(self,))

    return method


def _refusal(what: str) -> Any:
    def refuse(self: Tracer, *args: Any, **options: Any) -> NoReturn:
        raise needs_value(what)

    return refuse


class Tracer(NDArrayOperatorsMixin):
    __slots__ = ("_base", "_value", "_version", "is_argument", "is_scalar", "owner")

    def __init__(
        self, trace: Trace, value: Value, *, is_scalar: bool = False, is_argument: bool = False
    ) -> None:
        trace.count_values(1)
        self.owner, self._value = trace, value
        self.is_scalar, self.is_argument = is_scalar, is_argument
        self._base: Tracer | None = None
        self._version = 0
        """How often it has been written; or for a view, how often its base had been."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` and `np.isscalar` take the branch that they take without tracing."""
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def value(self) -> Value:
        self._value = assembled(self._current())
        return self._value

    def _current(self) -> Value:
        if self._base is not None and self._base._version != self._version:
            hint = "write y = y + ... in place of y += ..., or take the view afterwards"
            raise HFusionError("this is a view of an array that has since been written", hint=hint)
        return self._value

    def viewed(self, value: Value) -> Tracer:
        """A tracer that in numpy would, or might, share this one's memory."""
        view = Tracer(self.owner, value)
        if not self.is_scalar:
            view._base = self if self._base is None else self._base
            view._version = view._base._version
        return view

    def assign(self, source: Tracer, casting: Any = "unsafe") -> Tracer:
        """`self[...] = source`"""
        _check_cast(source.dtype, self.dtype, casting)
        return self._write(self.owner.value(source, self.dtype).broadcast_to(self._value.shape))

    def _write(self, value: Value) -> Tracer:
        if self.is_argument or self._base is not None or self.is_scalar:
            what = "an argument" if self.is_argument else "a scalar" if self.is_scalar else "a view"
            hint = "write x = x + y in place of x += y and return it, or start with x = x.copy()"
            if self._base is not None:
                hint = "write x[i] = x[i] + y in place of x[i] += y, or copy the view first"
            raise HFusionError(f"cannot write to {what} in place", hint=hint)
        self._version += value is not self._value
        self._value = value
        return self

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.owner.tape.size, self._value.shape))

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> Any:
        return self.owner.tape.size(product(self._value.shape))

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T, mT, real = (property(_method(f)) for f in (np.transpose, np.matrix_transpose, np.real))

    sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
    max, min, argmax, argmin = map(_method, (np.max, np.min, np.argmax, np.argmin))
    any, all, round = map(_method, (np.any, np.all, np.round))
    ravel, squeeze, swapaxes = map(_method, (np.ravel, np.squeeze, np.swapaxes))
    repeat, conj, conjugate = map(_method, (np.repeat, np.real, np.real))

    def copy(self, order: Any = "C") -> Tracer:
        return self.astype(self.dtype)

    __copy__ = __deepcopy__ = copy

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return np.clip(self, min, max, out)

    def astype(self, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> Tracer:
        dtype = as_dtype(dtype)
        _check_cast(self.dtype, dtype, casting)
        if dtype == self.dtype and not copy:
            return self
        return Tracer(self.owner, astype(self.value, dtype), is_scalar=self.is_scalar)

    def view(self, dtype: Any = None) -> Tracer:
        dtype = self.dtype if dtype is None else as_dtype(dtype)
        value = self.value
        if dtype.itemsize != self.itemsize or (dtype.kind == "b" and dtype != self.dtype):
            hint = "use a type of the same width, or convert the values with astype"
            raise HFusionError(f"cannot read the bits of {self.dtype} as {dtype}", hint=hint)
        if self.dtype.kind == "b" and dtype != self.dtype:
            value = value.convert(np.dtype(np.int8))
        return (self.owner.result if self.is_scalar else self.viewed)(value.bitcast(dtype))

    def reshape(self, *shape: Any, order: Any = "C") -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, order=order)

    @_method
    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return self.ravel(order).copy()

    def fill(self, number: Any) -> None:
        self[...] = number

    def __getitem__(self, key: Any) -> Tracer:
        part = indexed(self._current(), key)
        is_element = not part.shape and not any(entry is Ellipsis for entry in leaves(key))
        return self.owner.result(part) if is_element else self.viewed(part)

    def __setitem__(self, key: Any, source: Any) -> None:
        part = self.owner.value(source, self.dtype)
        if issubclass(type(key), Tracer | np.ndarray) and key.dtype.kind == "b" and not part.shape:
            mask = self.owner.value(key, key.dtype)
            mask = mask.reshape(mask.shape + (1,) * (self.ndim - key.ndim))
            whole = mask.select(part, self.value)
            if any(a == 1 != b for a, b in zip(mask.shape[: key.ndim], whole.shape, strict=False)):
                raise HFusionError(f"a mask of shape {key.shape} does not fit {self.shape}")
        else:
            whole = replaced(self._current(), key, part)
        self.owner.count_values(1)
        self._write(whole.broadcast_to(self._value.shape))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d array has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tracer]:
        self.owner.count_values(len(self))  # So that a hopeless loop is refused before it starts.
        return map(self.__getitem__, range(len(self)))

    def __pow__(self, exponent: Any) -> Any:
        return HANDLERS[operator.pow](self, exponent)

    def __rpow__(self, base: Any) -> Any:
        return HANDLERS[operator.pow](base, self)

    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ifloordiv__, __imod__ = map(_in_place, (np.divide, np.floor_divide, np.mod))
    __ipow__, __ilshift__, __irshift__ = map(_in_place, (np.power, np.left_shift, np.right_shift))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

    __bool__ = _refusal("truth")
    __array__ = _refusal("array")
    __float__ = __int__ = __complex__ = __round__ = item = tolist = _refusal("number")
    __index__ = _refusal("index")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute '{name}'")
        raise unsupported(name, f"the array attribute '{name}'")

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self._value.shape)}>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return HANDLERS[np.ufunc](ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        written = f"{function.__module__.replace('numpy', 'np')}.{name}"
        if function not in HANDLERS:
            raise unsupported(name, written)
        try:
            return HANDLERS[function](*args, **options)
        except TypeError as error:
            if "positional argument" in str(error):  # In words that name our handler.
                raise unsupported("", f"{written} with these arguments") from None
            raise


def _check_cast(source: DType, to: DType, casting: Any) -> None:
    if not np.can_cast(source, to, casting):
        hint = f"convert with .astype(np.{to})"
        raise HFusionError(f"numpy does not cast {source} to {to} under '{casting}'", hint=hint)


def deliver(result: Tracer, out: Any, casting: Any = "same_kind") -> Tracer:
    """`result`, by way of a function's `out=`."""
    if out is None:
        return result
    if type(out) is not Tracer:
        hint = "write y = y + x in place of y += x, or make y with np.zeros_like(x)"
        raise HFusionError("cannot write a traced value into a numpy array", hint=hint)
    return out.assign(result, casting)
