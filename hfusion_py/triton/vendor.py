"""Asks the vendor's tools, which need no chip, what would become of a kernel on one."""

import re
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from hfusion_py.triton import device

_PLANNING = (
    f"--target={device.NAME}",
    "--enable-hfusion-compile=true",
    "--enable-hivm-compile=true",
    "--enable-triton-kernel-compile=true",
)
_OPTIONS = {
    "multibuffer": "--enable-auto-multi-buffer",
    "enable_auto_bind_sub_block": "--enable-auto-bind-sub-block",
}
_OVERFLOW = re.compile(r"error: (\w+) overflow, requires (\d+) bits while (\d+) bits available")
_LEFT_OVER = re.compile(r'"(tt\.\w+)"|unrealized_conversion_cast')


@cache
def planner() -> Path | None:
    spec = find_spec("ascendnpuir")
    return Path(spec.origin).parent / "bin" / "bishengir-compile" if spec and spec.origin else None


def overflow(linalg: str, options: dict[str, object]) -> tuple[str, int, int] | None:
    """The buffer that the kernel does not fit, with the bytes that it needs and that there are.

    The compiler plans memory, and then fails for lack of CANN, so its status says nothing.
    """
    if (compiler := planner()) is None:
        return None
    flags = [f"{flag}={options[key]}" for key, flag in _OPTIONS.items() if options[key] is not None]
    with TemporaryDirectory() as folder:
        Path(folder, "kernel.mlir").write_text(re.sub(r', mix_mode = "\w*"', "", linalg), "utf-8")
        command = [str(compiler), "kernel.mlir", *_PLANNING, *flags, "-o", "kernel"]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    found = _OVERFLOW.search(done.stderr.decode(errors="replace"))
    return (found[1].upper(), int(found[2]) // 8, int(found[3]) // 8) if found else None


def left_unlowered(linalg: str) -> str | None:
    found = _LEFT_OVER.search(linalg)
    return f"it leaves {found[1] or 'a cast of a pointer'} in its output" if found else None


def why_it_failed(error: subprocess.CalledProcessError) -> str:
    said = re.search(r"(?:error:|ERROR:|Assertion) *(.+)", error.stderr.decode(errors="replace"))
    return said[1][:200] if said else "its adapter crashes"
