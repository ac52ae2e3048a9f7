"""An array in one line."""

import numpy as np

from hfusion_py.numerics.elements import BY_DTYPE, Array

_CHUNK = 1 << 20
_SHOWN = 4


def type_text(array: Array) -> str:
    element = BY_DTYPE.get(array.dtype, f"ui{8 * array.itemsize}")
    return f"{element}[{', '.join(map(str, array.shape))}]" if array.ndim else str(element)


def summarize(array: Array) -> str:
    """The type and the first values; for a longer array, also the range and the mean."""
    flat = array.reshape(-1)
    first = ", ".join(map(_number, flat[:_SHOWN]))
    if flat.size <= _SHOWN:
        return f"{type_text(array)} = {f'[{first}]' if array.ndim else first}"
    return f"{type_text(array)} = [{first}, ...]  {', '.join(_statistics(flat))}"


def _statistics(flat: Array) -> list[str]:
    if flat.dtype == bool:
        return [f"{np.count_nonzero(flat):,} true"]
    lows, highs, mean, finite, nans = [], [], 0.0, 0, 0
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _CHUNK):
            part = flat[start : start + _CHUNK]
            if flat.dtype.kind not in "iu":
                part = part.astype(np.promote_types(np.float32, f"f{max(part.itemsize, 2)}"))
                if not (is_finite := np.isfinite(part)).all():
                    nans += int(np.isnan(part).sum())
                    part = part[is_finite]
            if part.size:
                lows.append(part.min())
                highs.append(part.max())
                finite += part.size
                mean += (part.mean(dtype=np.float64) - mean) * (part.size / finite)
    words = []
    if finite:
        words = [f"min {_number(min(lows))}", f"max {_number(max(highs))}", f"mean {mean:.4g}"]
    others = {"NaN": nans, "infinite": flat.size - finite - nans}
    return words + [f"{count:,} {kind}" for kind, count in others.items() if count]


def _number(value: np.generic) -> str:
    return str(value).lower() if value.dtype.kind in "biu" else f"{float(value.item()):.5g}"
