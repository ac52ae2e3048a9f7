"""Cuts the headers in `support/` down to the declarations that a project reaches."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from hfusion_py.backends.ascendc.text import standard_includes, support_file

_INCLUDE = re.compile(r'^#include "([\w./]*hfusion_\w+\.h)"\n', re.MULTILINE)
_PROSE = re.compile(r'//.*|"(?:\\.|[^"\\\n])*"')
_FRAME = re.compile(r"#|(\}  // )?namespace |using namespace ")
_OPTIONAL = {f"#include <{name}>\n" for name in ("cmath", "cstdlib", "cstring", "memory", "vector")}
_OLDER_NAMES = {"Compares": "CompareScalar", "DisableDmaAtomic": "SetAtomicNone"}
_RENAMED = re.compile(rf"\b({'|'.join(_OLDER_NAMES)})(?=\()")


class _Piece(NamedTuple):
    """A declaration with its comment, or else what stands between declarations."""

    text: str
    declares: frozenset[str] = frozenset()
    uses: frozenset[str] = frozenset()

    @property
    def is_heading(self) -> bool:
        return self.text.startswith("//") and not _PROSE.sub("", self.text).strip()


def with_helpers(files: Mapping[str, str], npu_arch: str) -> dict[str, str]:
    """The files, and the parts of the helper headers that they need on this architecture."""
    arch = int(npu_arch.removeprefix("dav-"))
    sources = {path: text for path, text in files.items() if path.endswith((".h", ".cpp", ".asc"))}
    headers: dict[str, tuple[_Piece, ...]] = {}
    pending = [header for path, text in sources.items() for header in _included(path, text)]
    for path in pending:
        if path not in headers and path not in sources:  # An operator's name may start the same.
            headers[path] = _pieces(posixpath.basename(path), arch)
            pending += _included(path, "".join(piece.text for piece in headers[path]))
    pieces = [piece for header in headers.values() for piece in header]
    used = set[str]().union(*map(_names, sources.values()))
    used.update(*(piece.uses for piece in pieces if not piece.declares))
    while reached := [piece for piece in pieces if piece.declares & used and piece.uses - used]:
        used.update(*(piece.uses for piece in reached))
    texts = {path: _kept(header, used) for path, header in headers.items()}
    empty = {path for path, own in headers.items() if not any(x.declares & used for x in own)}

    def needed(path: str, text: str) -> Iterator[str]:
        """What a file includes, with the includes of an empty header in place of that header."""
        for found in re.finditer(r'^#include "(.*)"', text, re.MULTILINE):
            full = _resolved(path, found[1])
            if full in empty:
                yield from needed(full, texts[full])
            else:
                yield full if full in headers else found[1]

    def rewritten(path: str, text: str) -> str:
        seen = set[str]()

        def includes(found: re.Match[str]) -> str:
            new = [one for one in dict.fromkeys(needed(path, found[0])) if one not in seen]
            seen.update(new)
            folder = posixpath.dirname(path)
            names = (posixpath.relpath(x, folder or ".") if x in headers else x for x in new)
            return "".join(f'#include "{name}"\n' for name in names)

        return re.sub(r"\n{3,}", "\n\n", _INCLUDE.sub(includes, text))

    kept = {**sources, **{path: text for path, text in texts.items() if path not in empty}}
    return {**files, **{x: _renamed(rewritten(x, text), arch) for x, text in kept.items()}}


def _renamed(code: str, arch: int) -> str:
    """CANN 8.5 knows only these calls' older names, and 9.0 both. The 950 needs 9.0 anyway."""
    return code if arch == 3510 else _RENAMED.sub(lambda found: _OLDER_NAMES[found[0]], code)


def _resolved(path: str, included: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), included))


def _included(path: str, text: str) -> list[str]:
    return [_resolved(path, name) for name in _INCLUDE.findall(text)]


def _names(code: str) -> frozenset[str]:
    return frozenset(re.findall(r"\b[A-Za-z_]\w*", _PROSE.sub("", code)))


def _kept(pieces: tuple[_Piece, ...], used: set[str]) -> str:
    """A heading stays only if a declaration under it does."""
    texts, heading = [pieces[0].text], None
    for piece in pieces[1:]:
        if piece.is_heading:
            heading = piece.text + "\n"
        elif piece.declares & used:
            texts += [heading or "", piece.text]
            heading = None
        elif not piece.declares:
            texts.append(piece.text)
    needless = _OPTIONAL - {f"{line}\n" for line in standard_includes("".join(texts))}
    return "".join(text for text in texts if text not in needless)


def _for_architecture(text: str, arch: int) -> Iterator[str]:
    """The lines that remain once each `#if __NPU_ARCH__ == N` and `!= N` is decided."""
    taken: list[bool | None] = []
    for line in text.splitlines(keepends=True):
        if found := re.fullmatch(r"#if __NPU_ARCH__ ([=!])= (\d+)\n", line):
            taken.append((arch == int(found[2])) == (found[1] == "="))
        elif line.startswith("#else") and taken[-1] is not None:
            taken[-1] = not taken[-1]
        elif not (line.startswith("#endif") and taken.pop() is not None):
            taken += [None] * line.startswith("#if")
            if False not in taken:
                yield line


@cache
def _pieces(name: str, arch: int) -> tuple[_Piece, ...]:
    pieces, text, code = [], "", ""
    for line in _for_architecture(support_file(name), arch):
        if not code.strip() and (line == "\n" or _FRAME.match(line)):
            pieces += [_Piece(text)] * bool(text) + [_Piece(line)]
            text = code = ""
            continue
        text, code = text + line, code + _PROSE.sub("", line)
        if code.rstrip().endswith((";", "}")) and code.count("{") == code.count("}"):
            pieces.append(_Piece(text, _declared(code), _names(code)))
            text = code = ""
    return tuple(pieces)


def _declared(code: str) -> frozenset[str]:
    """Nothing, for a declaration that can be used without being named. Such a one always stays."""
    code = re.sub(r"^\s*template <.*>\n", "", code)
    if found := re.match(r"\s*(?:struct|class|enum class|using) (\w+)", code):
        return frozenset([found[1]])
    found = re.match(r"[^(={]*?\b(\w+)(<[^(=]*>|\[\w*\])? ?(\(|=)", code)
    if not found or re.match(r"\s*(enum|static_assert)\b|[^({]*\boperator\b", code):
        return frozenset()
    others = re.findall(r", (\w+) = ", code) if found[3] == "=" else []
    return frozenset([found[1], *others])
