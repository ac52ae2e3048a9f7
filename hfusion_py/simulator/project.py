"""Finds the files of an operator, as `msopgen` or a repository such as ops-math lays them out."""

import re
from collections.abc import Iterator
from pathlib import Path

from hfusion_py.errors import HFusionError
from hfusion_py.simulator.builder import DEFAULT_TARGET
from hfusion_py.simulator.compiler import NPU_ARCH, arch_of
from hfusion_py.simulator.diagnostics import read_source

_SOURCES = (".cpp", ".cc", ".asc")
_SHARED_HEADERS = ("common/inc", "common/include", "utils/inc")
_LEVELS = 3
"""How far above an operator its repository's root may be."""


class Project:
    def __init__(self, folder: Path, target: str | None) -> None:
        self.folder = folder
        for part in "op_host", "op_kernel":
            if not (folder / part).is_dir():
                problem = f"has no {part}/" if folder.is_dir() else "is not a folder"
                hint = "an operator's folder holds op_host/ and op_kernel/"
                raise HFusionError(f"{folder} {problem}", hint=hint)
        self.target = target or self._configured_target()
        self._arch = f"arch{arch_of(self.target) // 100}"
        above = folder.resolve().parents[:_LEVELS]
        roots = [one for one in above if any((one / part).is_dir() for part in _SHARED_HEADERS)]
        shared = [root / part for root in roots for part in _SHARED_HEADERS]
        self.host_dirs = [folder / "op_host", folder / "op_kernel", *shared, *roots]
        self.kernel_dirs = [folder / "op_kernel", *(one / "kernel" for one in shared)]
        self._libraries = [f for root in roots for f in root.glob("common/src/tiling*/*.cpp")]
        self.operator_dirs = [above[0], *(one for root in roots for one in sorted(root.iterdir()))]

    def _configured_target(self) -> str:
        text = "".join(map(read_source, self._files("op_host")))
        return next((name for name in NPU_ARCH if f'"{name}"' in text), DEFAULT_TARGET)

    def _files(self, part: str) -> Iterator[Path]:
        for path in sorted((self.folder / part).rglob("*")):
            # Editors and macOS leave hidden twins of files.
            if path.suffix in _SOURCES and not path.name.startswith(".") and path.is_file():
                yield path

    def _for_the_target(self, part: str) -> Iterator[Path]:
        """`arch22/` is for A2 and A3, and `arch35/` for the 950. `op_api/` wraps the operator."""
        for path in self._files(part):
            folders = path.relative_to(self.folder).parts[:-1]
            skipped = (one for one in folders if re.fullmatch(r"arch\d+|op_api|build", one))
            if not set(skipped) - {self._arch} and not path.name.startswith("aclnn_"):
                yield path

    def host_files(self) -> list[Path]:
        """Another chip's file, such as `x_arch35.cpp`, is built only if its header is needed."""
        files = self._for_the_target("op_host")
        return [path for path in files if not re.search(rf"_(?!{self._arch})arch\d+$", path.stem)]

    def sources_of(self, headers: set[Path]) -> list[Path]:
        """The files of other operators, or common ones, that define what headers declare."""
        beside = [one.with_suffix(".cpp") for one in headers if "op_host" in one.parts]
        common = [one for one in self._libraries if one.stem in {h.stem for h in headers}]
        own = {path.resolve() for path in self.host_files()}
        return sorted(set(filter(Path.is_file, [*beside, *common])) - own)

    def kernel_file(self, stem: str) -> Path:
        """The file of this name, or else the only one that has a kernel."""
        files = list(self._for_the_target("op_kernel"))
        named = [path for path in files if same_name(path.stem, stem)]
        found = named[-1:] or [path for path in files if "__global__" in read_source(path)]
        if len(found) != 1:
            raise HFusionError(f"{self.folder / 'op_kernel'} has no {snake_case(stem)}.cpp")
        return min(named or found, key=lambda path: self._arch not in path.parts)

    def auto_sync(self) -> bool:
        """False if a CMake command for this target turns automatic synchronisation off."""
        for part in "", "op_host", "op_kernel":
            file = self.folder / part / "CMakeLists.txt"
            text = re.sub(r"#.*", "", read_source(file)) if file.is_file() else ""
            for words in re.findall(r"\(([^()]*)\)", text):
                is_ours = "COMPUTE_UNIT" not in words or self.target in words.lower()
                if is_ours and re.search(r"(?i)--cce-auto-sync=off|AUTO_SYNC\s+(false|off)", words):
                    return False
        return True


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def same_name(one: str, other: str) -> bool:
    return one.replace("_", "").lower() == other.replace("_", "").lower()
