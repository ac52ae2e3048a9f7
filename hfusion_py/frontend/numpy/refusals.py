"""What tracing cannot do, and what to write instead."""

from collections.abc import Callable

from hfusion_py.errors import HFusionError

_NEEDS_VALUE = {
    "truth": (
        "Python cannot branch on a traced value",
        "write np.where(condition, a, b) for an if, & | ~ for and, or and not, and np.maximum or "
        "np.minimum for max and min",
    ),
    "array": (
        "a traced value has no data to make a numpy array of",
        "leave out np.asarray or np.array, or give it like=x; convert with x.astype(dtype); and "
        "to write into np.zeros(shape), or index a table, make it with like=x",
    ),
    "number": (
        "a traced value cannot become a Python number",
        "use numpy's functions, such as np.exp for math.exp; convert with x.astype(dtype); and "
        "to write into np.zeros(shape), make it with like=x",
    ),
    "index": (
        "a traced value cannot be an index, a size or an axis",
        "pass a Python int; to index a numpy array, write np.asarray(table, like=i)[i]",
    ),
}

_SELECTION = "keep the shape with np.where(condition, a, b)"
_INSTEAD = {
    **dict.fromkeys(("nonzero", "argwhere", "extract", "compress", "piecewise"), _SELECTION),
    **dict.fromkeys(("putmask", "place", "choose"), _SELECTION),
    **dict.fromkeys(("allclose", "array_equal"), "write np.isclose(a, b).all() or (a == b).all()"),
    "at": "np.add, subtract, maximum, minimum and the bitwise functions have it",
    "average": "write (x * weights).sum() / weights.sum()",
}


TO_TORCH = 'for torch code, write torch.compile(model, backend="hfusion")'
_IN_TORCH: dict[str, tuple[Callable[..., object], str]] = {
    "var": (lambda x, *args, **options: "ddof" not in options, "give ddof=; torch's default is 1"),
    "max": (lambda x, *args, **options: args, "name the axis, as in axis=1, for the values alone"),
    "sort": (lambda x, *args, **options: True, "write np.sort(x, axis)"),
    "repeat": (lambda x, *args, **options: not options, "write np.repeat(x, count, axis)"),
    "transpose": (
        lambda x, *axes: len(axes) == 2 and not (x.ndim == 2 and axes in ((1, 0), (-1, -2))),
        "write x.swapaxes(i, j)",
    ),
}
"""Methods that mean something else on a tensor: for which arguments, and what to write."""
_IN_TORCH |= {"std": _IN_TORCH["var"], "min": _IN_TORCH["max"]}


def is_torchs(given: object) -> bool:
    """Whether this is a tensor, a module or a function of torch."""
    return any(
        str(getattr(one, "__module__", "")).partition(".")[0] == "torch"
        for one in (given, *type(given).__mro__)
    )


def check_same_in_torch(name: str, *args: object, **options: object) -> None:
    if name in _IN_TORCH and _IN_TORCH[name][0](*args, **options):
        message = f"a traced value is a numpy array, and this .{name}() differs on a torch tensor"
        raise HFusionError(message, hint=_IN_TORCH[name][1])


def needs_value(what: str) -> HFusionError:
    message, hint = _NEEDS_VALUE[what]
    return HFusionError(message, hint=hint)


def depends_on_data() -> HFusionError:
    hint = (
        "keep the shape with np.where(mask, x, 0). x[mask] takes only element-wise functions, "
        "with numbers and others under that mask; a sum or its kin; and y[mask] = ..."
    )
    return HFusionError("the shape of what this mask selects would depend on data", hint=hint)


def unsupported(name: str, written: str) -> HFusionError:
    hint = _INSTEAD.get(name, "do this step outside the traced function, and pass its result in")
    return HFusionError(f"{written} is not supported in a traced function", hint=hint)
