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
_ARCH_FOLDERS = {
    2201: ("arch22", "arch32"),
    3510: ("arch35",),
    2002: ("arch20", "arch22", "arch32"),
}
"""A chip's own files are in the first of these that exists."""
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
        self._archs = _ARCH_FOLDERS[arch_of(self.target)]
        above = folder.resolve().parents[:_LEVELS]
        roots = [one for one in above if any((one / part).is_dir() for part in _SHARED_HEADERS)]
        shared = [root / part for root in roots for part in _SHARED_HEADERS]
        self.host_dirs = [folder / "op_host", folder / "op_kernel", *shared, *roots]
        self.kernel_dirs = [folder / "op_kernel", *(one / "kernel" for one in shared)]
        self._libraries = [f for root in roots for f in root.glob("common/src/tiling*/*.cpp")]
        self.operator_dirs = [above[0], *(one for root in roots for one in sorted(root.iterdir()))]

    def _configured_target(self) -> str:
        text = "".join(map(read_source, _sources(self.folder / "op_host")))
        return next((name for name in NPU_ARCH if f'"{name}"' in text), DEFAULT_TARGET)

    def _for_the_target(self, part: Path) -> Iterator[Path]:
        """Leaves out other chips' folders, and `op_api/`, which only wraps the operator."""
        own = next((name for name in self._archs if (part / name).is_dir()), None)
        for path in _sources(part):
            folders = path.relative_to(part).parts[:-1]
            skipped = (one for one in folders if re.fullmatch(r"arch\d+|op_api|build", one))
            if not set(skipped) - {own} and not path.name.startswith("aclnn_"):
                yield path

    def host_files(self) -> list[Path]:
        return list(self._for_the_target(self.folder / "op_host"))

    def dependencies(self) -> list[Path]:
        """The tiling files of the operators that CMake lists as its DEPENDENCIES."""
        lists = re.findall(r"DEPENDENCIES((?:\s+[a-z]\w*)+)", "".join(self._cmake_commands()))
        hosts = (
            one / name / "op_host" for one in self.operator_dirs for name in " ".join(lists).split()
        )
        found = (path for host in hosts for path in self._for_the_target(host))
        return list(dict.fromkeys(path for path in found if "tiling" in path.stem))

    def sources_of(self, headers: set[Path]) -> list[Path]:
        """The files of other operators, or common ones, that define what headers declare."""
        beside = [one.with_suffix(".cpp") for one in headers if "op_host" in one.parts]
        common = [one for one in self._libraries if one.stem in {h.stem for h in headers}]
        own = {path.resolve() for path in self.host_files()}
        return sorted(set(filter(Path.is_file, [*beside, *common])) - own)

    def kernel_file(self, stem: str) -> Path:
        """The file of this name, or else the only one that has a kernel."""
        files = list(self._for_the_target(self.folder / "op_kernel"))
        named = [path for path in files if same_name(path.stem, stem)]
        found = named[-1:] or [path for path in files if "__global__" in read_source(path)]
        if len(found) != 1:
            raise HFusionError(f"{self.folder / 'op_kernel'} has no {snake_case(stem)}.cpp")
        return max(named or found, key=lambda path: path.parent.name in self._archs)

    def auto_sync(self) -> bool:
        """False if a CMake command for this target turns automatic synchronisation off."""
        return not any(
            re.search(r"(?i)--cce-auto-sync=off|AUTO_SYNC\s+(false|off)", words)
            for words in self._cmake_commands()
            if "COMPUTE_UNIT" not in words or self.target in words.lower()
        )

    def _cmake_commands(self) -> Iterator[str]:
        """The parenthesised arguments of each."""
        for part in "", "op_host", "op_kernel":
            if (file := self.folder / part / "CMakeLists.txt").is_file():
                yield from re.findall(r"\([^()]*\)", re.sub(r"#.*", "", read_source(file)))


def _sources(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        # Editors and macOS leave hidden twins of files.
        if path.suffix in _SOURCES and not path.name.startswith(".") and path.is_file():
            yield path


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def same_name(one: str, other: str) -> bool:
    return one.replace("_", "").lower() == other.replace("_", "").lower()
