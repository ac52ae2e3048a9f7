"""Cuts long rows into chunks, so that a routine's temporaries stay small."""

from hfusion_py.numerics.elements import Array

CHUNK = 1 << 18
"""The columns of a chunk."""


def chunks(array: Array) -> list[Array]:
    return [array[..., start : start + CHUNK] for start in range(0, array.shape[-1], CHUNK)]
