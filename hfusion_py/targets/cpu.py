"""A CPU: what native code may use of it, and the numbers that schedules are tuned by."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

CACHE_LINE = 64
MOST_LANES = 64
"""The widest vector. Tasks cut the columns at multiples of it."""
SQUARE = 8
"""The side of a square that is transposed in registers."""
NEAR_STRIDE = 8
"""Up to this stride, reading every element and dropping some beats a gather."""
MOST_UNROLLED = 16
"""The longest axis that is unrolled, and so the most accesses that are interleaved as one."""


@dataclass(frozen=True)
class Tuning:
    """Every threshold that `lowering/cpu/` decides by. A test lowers them to reach rare variants.

    A *point* is one index of a kernel's space, its *cost* is about one unit for each cheap op, and
    *work* is points times cost.
    """

    vector_bits: int = 128

    # Tasks
    task_points: int = 1 << 15
    """The usual size of a task in a large space. This is native code's tile size."""
    least_task_points: int = 1 << 12
    few_tasks: int = 16
    """A small space is cut into about this many, so that a thread that joins late finds work."""
    few_tiles: int = 32
    """With fewer tasks than this along the parallel axes, the reduced axes are cut too."""
    most_pieces: int = 128
    """The most pieces that the reduced axes are cut into."""
    strip_columns: int = 4096
    """The most columns that are reduced side by side."""

    # Threads
    work_per_thread: int = 1 << 18
    """The least work for a thread. With less, waking it takes longer than it saves."""
    work_per_awake_thread: int = 1 << 16
    most_inlined_work: int = 1 << 22
    """Outside a grid, compiled host code hands a larger kernel to the thread pool."""

    # Scratch
    task_scratch_bytes: int = 1 << 19
    call_scratch_bytes: int = 24 << 20
    """The scratch of all threads together. A call uses fewer threads to stay below it."""
    block_rows: int = 128
    block_columns: int = 512
    """The largest block of a transposed view that scratch holds. The columns are whole vectors."""

    # Scatters whose points collide
    most_chunks: int = 16
    least_chunk_points: int = 1 << 15
    private_bytes: int = 16 << 20
    """The limit on all the chunks' private copies together."""

    # Rows
    short_sum: int = 32
    """An f32 sum with no more terms in a lane than this stays in f32."""
    cached_row: int = 1 << 16
    """A row of up to this many elements is still in cache for its next sweep."""
    short_row: int = 256
    least_batch: int = 4
    costly_row: int = 4
    """Short rows are batched if a task has enough, and their per-row ops cost this much."""
    unrolled_points: int = 1 << 14
    """From this many points on, unrolling a short axis pays for the longer compile."""

    # Main memory
    large_bytes: int = 12 << 20
    """A kernel that moves this much is taken to find its data in main memory."""
    bypass_bytes: int = 16 << 20
    """From this much output on, stores are non-temporal, so that they do not flush the cache."""
    streamed_row: int = 1 << 11
    """A task's row must be this long to be walked as a stream."""
    stretches: int = 4
    """How many parts of a streamed row are walked at once, for the hardware prefetchers."""
    long_row: int = 1 << 13
    prefetch_columns: int = 128
    prefetch_points: int = 1024
    """How far ahead to prefetch: along a long row, or else in later rows."""
    bits_per_cost: float = 100
    """For each 100 bits of its vectors, a core does about one unit of cost while a byte arrives."""
    transcendental_margin: float = 2.5
    """A kernel with a transcendental takes about so much longer than its cost says."""

    # Vectors of several registers overlap their latencies, but take longer to compile.
    two_registers_work: int = 1 << 22
    two_registers_points: int = 0
    """Where one register nearly suffices, a costly kernel gains too little for its compile."""
    two_registers_columns: int = 256
    four_registers_work: int = 1 << 24
    four_registers_columns: int = 1024
    four_registers_map_cost: int = 64
    """The costliest element-wise kernel that gains by four."""
    four_registers_cost: int = 0
    """The same for any kernel, reductions and short rows included."""
    eight_registers_work: int | None = None

    # Compile time
    outlined_cost: int = 400
    """From this cost on, functions and casts are called and not inlined."""
    calls_in_a_model: int = 16
    calls_in_a_grid: int = 256
    """How often a kernel in a model or a grid is expected to run, which pays for wider vectors."""


TUNINGS = {
    128: Tuning(),
    256: Tuning(vector_bits=256, four_registers_cost=128, eight_registers_work=1 << 27),
    512: Tuning(vector_bits=512, transcendental_margin=1, two_registers_points=1 << 19),
}
"""By the width of a register: SSE and NEON, AVX2, and AVX-512."""


class Cpu(NamedTuple):
    """What code is built for. The triple, the name and the features are LLVM's."""

    triple: str
    name: str
    features: frozenset[str]
    tuning: Tuning

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_fma(self) -> bool:
        return self.is_arm or "fma" in self.features

    @property
    def converts_f16(self) -> bool:
        return self.is_arm or "f16c" in self.features

    @property
    def has_avx512(self) -> bool:
        return "avx512vl" in self.features

    @property
    def has_quick_gather(self) -> bool:
        """Of 4 or 8 bytes. Zen's only equals plain loads, and is slower if it misses a cache."""
        return "avx2" in self.features and not self.name.startswith("znver")

    @property
    def vector_bits(self) -> int:
        return self.tuning.vector_bits


def cpu_named(triple: str, name: str, features: frozenset[str]) -> Cpu:
    """With the tuning for its kind."""
    tuning = TUNINGS[512 if "avx512vl" in features else 256 if "avx2" in features else 128]
    if name.startswith("znver"):
        # Zen's bypassing stores are quick. A Zen 5 fetches fastest from one place, far ahead, but
        # that halves the speed of a Zen 3 on many arrays.
        stretches, ahead = (1, 1024) if tuning.vector_bits == 512 else (2, 256)
        tuning = replace(tuning, stretches=stretches, prefetch_columns=ahead, bypass_bytes=10 << 20)
    return Cpu(triple, name, features, tuning)


@cache
def host_cpu() -> Cpu:
    """The CPU of this process. Callers write `cpu.host_cpu()`, so that a test can replace it."""
    import llvmlite.binding as llvm

    try:
        features = [name for name, has in llvm.get_host_cpu_features().items() if has]
    except RuntimeError:  # LLVM cannot list them on every system.
        features = []
    return cpu_named(llvm.get_process_triple(), llvm.get_host_cpu_name(), frozenset(features))


def top_k_fits(k: object, columns: object, bits: int) -> bool:
    """Whether one vector holds the best k of a row, each key with its position in 64 bits.

    A size that is no int is dynamic, and may not fit.
    """
    if not (isinstance(k, int) and isinstance(columns, int)):
        return False
    return 0 < k <= MOST_LANES and 0 < columns < 1 << 30 and bits <= 32
