"""`.npy` and `.npz` files. Nothing is ever unpickled."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from hfusion_py.cli.sources import unreadable
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import BF16, BY_DTYPE, F8E4M3FN, F8E5M2, Array, Element
from hfusion_py.output_files import write_files
from hfusion_py.runtime.memory import require_memory

_AS_BITS = (BF16, F8E4M3FN, F8E5M2)
"""The format has no name for these types, so they are stored as unsigned integers."""
_DAMAGED = (
    *(ValueError, EOFError, OverflowError, RuntimeError, SyntaxError, TypeError, TokenError),
    *(zipfile.BadZipFile, zlib.error),
)
_FINDER_METADATA = "__MACOSX/"
"""macOS adds a twin of each file under this folder when it makes an archive."""
_PIPE_LIMIT = 1 << 30


def read_arrays(path: str) -> Array | dict[str, Array]:
    """The array in an `.npy` file, or those in an `.npz`."""
    with _reading(path), Path(path).open("rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read(_PIPE_LIMIT))
        magic, size = file.read(len(npy.MAGIC_PREFIX)), file.seek(0, io.SEEK_END)
        if magic == npy.MAGIC_PREFIX:
            return _read_array(file, size, path)
        if not magic.startswith(b"PK"):
            hint = "write it with numpy.save or numpy.savez"
            raise HFusionError(f"{path} is not an .npy or .npz file", hint=hint)
        arrays = {}
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                key = member.filename.removesuffix(".npy")
                if key != member.filename and not key.startswith(_FINDER_METADATA):
                    with archive.open(member) as stream:
                        arrays[key] = _read_array(stream, member.file_size, f"'{key}' in {path}")
        return arrays


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(path, error) from None
    except _DAMAGED as error:
        hint = "write it again with numpy.save or numpy.savez, bf16 and f8 as unsigned bit patterns"
        raise HFusionError(f"cannot read {path}: {error}", hint=hint) from None


def _read_array(file: IO[bytes], size: int, name: str) -> Array:
    file.seek(0)
    first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        hint = "save a plain numeric array"
        raise HFusionError(f"{name} holds pickled objects, which are never loaded", hint=hint)
    needed = prod(shape) * dtype.itemsize
    if needed > size - file.tell():
        raise HFusionError(f"{name} is cut short: it is too small for its shape {shape}")
    if extra := size - file.tell() - needed:
        hint = "it may hold several arrays, or have been copied as text; save it again"
        raise HFusionError(f"{name} has {extra:,} byte(s) after its array", hint=hint)
    require_memory(needed, f"reading {name}")
    file.seek(0)
    array = npy.read_array(file, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), order="C", copy=False)


def from_bits(array: Array, element: Element) -> Array:
    """`array` as bf16 or f8, if that is wanted and it holds unsigned or raw bits of that width."""
    holds_bits = array.dtype.kind in "uV" and array.dtype.names is None
    if element in _AS_BITS and holds_bits and array.itemsize == element.bytes:
        return array.view(element.dtype)
    return array


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes an `.npz` file; or, if the name ends in `.npy`, only the array `out0`."""
    stored = {
        key: array.view(f"u{array.itemsize}") if BY_DTYPE.get(array.dtype) in _AS_BITS else array
        for key, array in arrays.items()
    }

    def write(file: IO[bytes]) -> None:
        if is_npy(path):
            np.save(file, stored["out0"], allow_pickle=False)
            return
        with zipfile.ZipFile(file, "w") as archive:
            for key, array in stored.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array, allow_pickle=False)

    write_files({path: write})


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"
