"""What a traced function gets in place of an array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import product
from hfusion_py.dialect.upstream.cf import AssertOp
from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend.builder.function import FunctionBuilder, stray_value
from hfusion_py.frontend.builder.types import DType
from hfusion_py.frontend.builder.values import Value, only_splits
from hfusion_py.frontend.builder.windows import assembled
from hfusion_py.frontend.numpy.indexing import Place, place_of
from hfusion_py.frontend.numpy.recipes import astype
from hfusion_py.frontend.numpy.refusals import (
    TO_TORCH,
    check_same_in_torch,
    needs_value,
    unsupported,
)
from hfusion_py.frontend.numpy.scalars import Number, Tape, fixed
from hfusion_py.frontend.numpy.selections import Selection, unmasked
from hfusion_py.frontend.specs import as_dtype
from hfusion_py.frontend.trees import is_sequence, leaves

HANDLERS: dict[Any, Callable[..., Any]] = {}
"""What traces each numpy function. `np.ufunc` stands for all ufuncs, `operator.pow` for `**`."""
TAKE_LIKE = (np.zeros, np.ones, np.empty, np.full, np.arange, np.array, np.asarray, np.asanyarray)
MAX_ARRAYS = 20_000
"""In one trace, by default. Tracing so many takes seconds, and compiling them half a minute."""


def handles(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


class Trace:
    """One run of a function on tracers."""

    def __init__(self, locate: Callable[[], Location], standalone: bool, max_arrays: int) -> None:
        self.builder = FunctionBuilder(locate)
        self.tape = Tape(self.builder, self.result, standalone)
        self.value_count, self.value_limit = 0, max_arrays
        self.has_torch = False
        """Whether an argument is a torch tensor, whose methods the function may have in mind."""
        self.written: set[int] = set()
        """The arguments that the function writes, by their numbers, as are the next two."""
        self.read_late: set[int] = set()
        """Those that it reads once it has written another, which they must then not overlap."""
        self.taken_as_dense: set[int] = set()
        """Those with a reshape that is a view only if they are contiguous."""

    def count_values(self, count: int) -> None:
        self.expect_values(count)
        self.value_count += count

    def expect_values(self, count: int) -> None:
        """Refuses a loop that would pass the limit, before it starts."""
        if self.value_count + count > self.value_limit:
            hint = (
                "Python loops are unrolled: work on whole arrays, or jit only the loop's body; "
                "or raise the limit, with hf.jit(max_arrays=...)"
            )
            message = f"this makes more arrays than one trace may hold, {self.value_limit:,}"
            raise HFusionError(message, hint=hint)

    def require(self, holds: Value, message: str) -> None:
        """Refuses a call on data for which numpy would raise an error."""
        self.builder.insert(AssertOp(holds.scalar, message))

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
        return self.tape.constant(fixed(operand), dtype)

    def entry(self, given: Any) -> Any:
        """An entry of a key, with a `Value` for an array of indices or a traced mask."""
        if type(given) is not Tracer:
            if not isinstance(given, list | tuple | range | np.ndarray | Selection):
                return given
            given = np.asarray(fixed(given), None if np.size(given) else np.intp)
            if given.dtype.kind == "b" and given.ndim:
                return given
        if given.dtype.kind not in "biu":
            raise HFusionError(f"the indices must be integers, not {given.dtype}")
        return self.array(given).value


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


class Alias(NamedTuple):
    """How an array's elements follow from those of the array whose memory it shares."""

    parent: Tracer
    read: Callable[[Value], Value] | None
    """None if numpy shares memory in some layouts and copies in others."""
    write: Callable[[Value, Value], Value] | None
    """The parent's new value, from its old one and the view's new one."""


class Tracer(NDArrayOperatorsMixin):
    __slots__ = (
        *("_base", "_value", "_version", "_view"),
        *("is_dense", "is_scalar", "number", "order", "owner"),
    )

    def __init__(
        self,
        trace: Trace,
        value: Value,
        *,
        is_scalar: bool = False,
        is_dense: bool = False,
        number: int | None = None,
    ) -> None:
        """`is_dense` if numpy's array is certainly in C order. An argument has a `number`."""
        trace.count_values(1)
        self.owner, self._value = trace, value
        self.is_scalar, self.is_dense, self.number = is_scalar, is_dense, number
        self.order = tuple(range(len(value.shape)))
        """Its axes as numpy would lay them out, the outermost first. It affects only speed."""
        self._view: Alias | None = None
        self._base: Tracer | None = None
        """The array at the end of the chain of views."""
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

    @property
    def _root(self) -> Tracer:
        return self if self._base is None else self._base

    def _current(self) -> Value:
        root = self._root
        if root.number is not None and self.owner.written - {root.number}:
            self.owner.read_late.add(root.number)
        if self._view is not None and root._version != self._version:
            if self._view.read is None:
                hint = "take the view afterwards, or copy it"
                message = "this may be a view of an array that has since been written"
                raise HFusionError(message, hint=hint)
            self._value = self._view.read(self._view.parent._current())
            self._version = root._version
        return self._value

    def viewed(
        self,
        read: Callable[[Value], Value],
        write: Callable[[Value, Value], Value] | None = None,
        is_certain: bool = True,
    ) -> Tracer:
        """A tracer that in numpy would, or might, share this one's memory."""
        view = Tracer(self.owner, read(self._current()))
        if not self.is_scalar:
            view._view = Alias(self, read, write) if is_certain else Alias(self, None, None)
            view._base, view._version = self._root, self._root._version
        return view

    def laid_out_like(self, *operands: Any) -> Tracer:
        """As numpy lays out an element-wise result: like its operands, if they agree."""
        shape = self._value.shape
        orders = {x.order for x in operands if type(x) is Tracer and x._value.shape == shape}
        orders |= {self.order for x in operands if type(x) is np.ndarray and x.shape == shape}
        self.order = orders.pop() if len(orders) == 1 else self.order
        return self

    @property
    def is_transposed_result(self) -> bool:
        return self._view is None and list(self.order) != sorted(self.order)

    def reshaped(self, shape: Shape, needs_dense: bool = False) -> Tracer:
        in_any_layout = not needs_dense and only_splits(self._value.shape, shape)
        if self.is_dense and not in_any_layout and self._root.number is not None:
            self.owner.taken_as_dense.add(self._root.number)
        view = self.viewed(
            lambda old: assembled(old).reshape(shape),
            lambda old, new: new.reshape(old.shape),
            self.is_dense or in_any_layout,
        )
        view.is_dense = self.is_dense
        return view

    def assign(self, source: Tracer, casting: Any = "unsafe") -> Tracer:
        """`self[...] = source`"""
        _check_cast(source.dtype, self.dtype, casting)
        return self._write(self.owner.value(source, self.dtype).broadcast_to(self._value.shape))

    def _write(self, value: Value) -> Tracer:
        if self.is_scalar:
            raise HFusionError("cannot write to a scalar in place", hint="write x = x + y")
        if self._view is not None:
            parent, _, write = self._view
            if write is None:
                hint = "write to the array itself, or copy the view first"
                message = "cannot write through this view: numpy may have copied, or forbids it"
                raise HFusionError(message, hint=hint)
            parent._write(write(parent._current(), value))
            self._version = self._root._version
        elif value is not self._value:
            self._version += 1
            if self.number is not None:
                self.owner.written.add(self.number)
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
    cumsum, cumprod, take, dot = map(_method, (np.cumsum, np.cumprod, np.take, np.dot))
    searchsorted = _method(np.searchsorted)
    argsort, argpartition, diagonal = map(_method, (np.argsort, np.argpartition, np.diagonal))

    @_method
    def sort(self, axis: Any = -1, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, operator.index(axis), *args, **options)

    def copy(self, order: Any = "C") -> Tracer:
        return Tracer(self.owner, self.value, is_scalar=self.is_scalar, is_dense=order == "C")

    def __copy__(self, memo: Any = None) -> Tracer:
        return self.copy("K")

    __deepcopy__ = __copy__

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return np.clip(self, min, max, out)

    def astype(self, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> Tracer:
        dtype = as_dtype(dtype)
        _check_cast(self.dtype, dtype, casting)
        if dtype == self.dtype and not copy:
            return self
        converted = Tracer(self.owner, astype(self.value, dtype), is_scalar=self.is_scalar)
        return converted.laid_out_like(self)

    def view(self, dtype: Any = None) -> Tracer:
        dtype = self.dtype if dtype is None else as_dtype(dtype)
        if dtype.itemsize != self.itemsize or (dtype.kind == "b" and dtype != self.dtype):
            hint = "use a type of the same width, or convert the values with astype"
            raise HFusionError(f"cannot read the bits of {self.dtype} as {dtype}", hint=hint)
        if self.dtype.kind == "b" and dtype != self.dtype:
            return self._reinterpreted(lambda old: old.convert(dtype))
        return self._reinterpreted(
            lambda old: old.bitcast(dtype), lambda old, new: new.bitcast(old.dtype)
        )

    def _reinterpreted(self, read: Callable[[Value], Value], *write: Any) -> Tracer:
        return self.owner.result(read(self.value)) if self.is_scalar else self.viewed(read, *write)

    def reshape(self, *shape: Any, order: Any = "C") -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, order=order)

    @_method
    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return self.ravel(order).copy()

    def fill(self, number: Any) -> None:
        self[...] = number

    def place(self, key: Any, keeps_masks: bool = False) -> Place:
        """A constant mask means its positions, unless `keeps_masks`."""
        entries = list(map(self.owner.entry, key if type(key) is tuple else [key]))
        if keeps_masks and len(entries) == 1 and type(entries[0]) is np.ndarray:
            entries = [self.owner.array(entries[0]).value]
        return place_of(self._value, entries, self.owner.tape.constant)

    def __getitem__(self, key: Any) -> Any:
        place, entries = self.place(key), key if type(key) is tuple else (key,)
        if place.mask is not None:
            return Selection(Tracer(self.owner, place.read(self._current())), place.mask)
        if not place.shape and not any(entry is Ellipsis for entry in entries):
            return self.owner.result(place.read(self._current()))
        if any(isinstance(entry, np.ndarray | list | tuple | range) for entry in entries):
            return Tracer(self.owner, place.read(self._current()))
        return self.viewed(place.read, place.write)

    def __setitem__(self, key: Any, source: Any) -> None:
        is_plain = type(source) is not Selection and not np.ndim(source)
        place, view = self.place(key, is_plain), source._view if type(source) is Tracer else None
        if view and view.parent is self and getattr(view.write, "__self__", None) == place:
            return  # The last step of `y[1:] += a`, which has written through the view.
        if place.mask is None:
            part = self.owner.value(source, self.dtype)
        else:
            part = self.owner.value(unmasked(place.mask, source), self.dtype)
            part = place.mask.value.select(part, place.read(self._current()))
        self.owner.count_values(1)
        self._write(place.write(self._current(), part).broadcast_to(self._value.shape))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d array has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tracer]:
        self.owner.expect_values(len(self))
        return map(self.__getitem__, range(len(self)))

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is Selection:
            return NotImplemented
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
            message = f"an array has no attribute '{name}'"
            if self.owner.has_torch and not name.startswith("_"):
                raise AttributeError(message) from HFusionError(message, hint=TO_TORCH)
            raise AttributeError(message)
        raise unsupported(name, f"the array attribute '{name}'")

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self._value.shape)}>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    @classmethod
    def __torch_function__(cls, function: Any, *args: Any, **options: Any) -> NoReturn:
        message = "a traced value takes only numpy's functions, and this one is torch's"
        raise HFusionError(message, hint=TO_TORCH)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(type(operand) is Selection for operand in inputs):
            return NotImplemented
        return HANDLERS[np.ufunc](ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if Selection in types:
            return NotImplemented
        if function in TAKE_LIKE:
            options = {key: one for key, one in options.items() if key != "device"} | {"like": self}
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
    return written(out).assign(result, casting)


def written(array: Any) -> Tracer:
    if type(array) is not Tracer:
        hint = "make it with np.zeros_like(x) or np.zeros(shape, like=x), or write y = y + x"
        raise HFusionError("cannot write a traced value into a numpy array", hint=hint)
    return array
