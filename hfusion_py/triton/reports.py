"""An error of a launch, as its script's author wants to see it."""

import linecache
from traceback import extract_tb

from hfusion_py.errors import HFusionError, printable

_NOT_THE_USERS = ("/hfusion_py/", "/triton/runtime/", "/triton/compiler/", "/torch/", "<frozen")


def explain(error: HFusionError) -> str:
    """With the kernel's line and that of its launch, in place of a traceback."""
    lines = [error.headline]
    if error.location and (text := linecache.getline(*error.location[:2]).strip()):
        lines.append(f"    {printable(text)}")
    for frame in reversed(extract_tb(error.__traceback__)):
        if not any(part in frame.filename for part in _NOT_THE_USERS):
            lines.append(f"{frame.filename}:{frame.lineno}: note: launched from here")
            break
    return "\n".join([*lines, f"hint: {error.hint}"] if error.hint else lines)
