"""The figures of a report. A figure that needs a dynamic size is None."""

from dataclasses import dataclass, field


@dataclass
class Note:
    location: str | None
    message: str


@dataclass
class Buffer:
    name: str
    bytes: int


@dataclass
class KernelReport:
    name: str
    lines: dict[str, list[int]]
    """For each source file, the lines that the kernel computes."""
    sizes: list[int | None]
    reduced_axes: list[int]
    sweeps: int
    ops: list[str]
    bytes_read: int | None
    bytes_written: int | None
    tile_elements: int
    scratch_bytes: int
    """One thread's scratch on a CPU, or one core's UB on Ascend."""
    buffers: list[Buffer]
    native_loops: str | None = None
    """The variant and the tasks, if native code runs it. Its tile is then one task."""
    usable_bytes: int | None = None
    """The UB that a kernel may take. None on a CPU."""
    scalar_loops: int = 0
    scalar_loop_notes: list[Note] = field(default_factory=list)
    caveats: list[Note] = field(default_factory=list)
    estimated_microseconds: float | None = None
    cores: int | None = None
    tiny_bursts: list[Note] = field(default_factory=list)


@dataclass
class Boundary:
    location: str
    reason: str
    kernel: str
    """The kernel that stores the value."""


@dataclass
class Sample:
    """The traffic if every dynamic size were `size`."""

    size: int
    bytes_unfused: int | None
    bytes_fused: int


@dataclass
class ProgramReport:
    entry: str
    target: str
    kernels: list[KernelReport]
    launches: int
    """The number of launches. On Ascend, independent kernels share one."""
    boundaries: list[Boundary]
    host_ops: list[str]
    bytes_unfused: int | None
    """What running one op at a time would read and write."""
    bytes_fused: int | None
    sample: Sample | None
