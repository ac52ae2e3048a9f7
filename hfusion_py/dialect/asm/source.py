"""From the bytes of a file, however an editor saved it, to text."""

from hfusion_py.dialect.limits import MAX_SOURCE_BYTES
from hfusion_py.errors import HFusionError, Location, decode_text

_BYTECODE_MAGIC = b"ML\xefR"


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
    text = decode_text(data)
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
