"""From the bytes of a file, however an editor saved it, to text."""

import codecs

from hfusion_py.dialect.limits import MAX_SOURCE_BYTES
from hfusion_py.errors import HFusionError, Location

_BYTECODE_MAGIC = b"ML\xefR"

# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def decode_source(data: bytes, filename: str) -> str:
    """The file's text, with no byte order mark and with `\\n` ending each line."""
    start = Location(filename, 1, 1)
    check_source_size(len(data), start)
    if data.startswith(_BYTECODE_MAGIC):
        raise HFusionError(
            "this is MLIR bytecode, and only MLIR text can be read",
            start,
            f"convert it: bishengir-opt {filename} -o text.mlir",
        )
    text = _decode(data)
    if "\0" in text:
        raise HFusionError("this is a binary file, not MLIR text", start)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_source_size(size: int, start: Location) -> None:
    if size > MAX_SOURCE_BYTES:
        raise HFusionError(
            f"the source is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB",
            start,
            "pass large constants as arguments",
        )


def _decode(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    if data[:2].count(0) == 1:  # MLIR starts with ASCII, half of which is zero in UTF-16
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    for encoding in ("utf-8", "gb18030"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return data.decode("utf-8", "replace")  # comments in some other encoding do no harm
