"""A CPU, as native code needs to know it."""

from typing import NamedTuple

CACHE_LINE = 64


class Cpu(NamedTuple):
    """What code is built for. The features are LLVM's names of those that it has."""

    triple: str
    name: str
    features: frozenset[str]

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
    def likes_several_streams(self) -> bool:
        """Whether a core fetches faster from several places at once. AMD's Zen is slower so."""
        return not self.name.startswith("znver")

    @property
    def vector_bits(self) -> int:
        return 512 if self.has_avx512 else 256 if "avx2" in self.features else 128
