"""Prints kernels that differ by their arrays' types as one class template.

Each instance of the template has exactly the statements of its own kernel. A type that differs
becomes `T`, and statements that differ go under `if constexpr`:

    half:   Cast(wide, x); Exp(y, wide);        if constexpr (std::is_same_v<T, half>) {
    float:  Exp(y, x);                              Cast(wide, x);  ...
                                                }
                                                Exp(y, wide);  // For float, `wide` is `x`.
"""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from textwrap import wrap

from hfusion_py.backends.ascendc.text import Lines

Each = dict[int, str]
"""A statement, as each of some instances has it."""
Bodies = dict[int, list[str]]

_BYTES = {"half": 2, "bfloat16_t": 2, "float": 4}
_BYTES |= {f"{u}int{8 * n}_t": n for u in ("", "u") for n in (1, 2, 4, 8)}
_TYPE = re.compile(rf"\b({'|'.join(_BYTES)}|b?f16|f32|i8|i16|i32|i64)\b")
_TOKEN = re.compile(r"\d[\w.]*(?:(?<=\de)[-+]\w+)?|\w+|\W")
_FLOAT = re.compile(r"(?<=, )-?\d[\d.]*(e[-+]?\d+)?f(?=[,)])")
_LOCAL = re.compile(r"(?<![\w.])[a-z]\w*Local\w*")
_DECLARATION = re.compile(r"(?:const )?(LocalTensor<\w+>|\w+) (\w+) = ")
_SIZING = re.compile(r"static constexpr |(pipe|parts)\.Init\w*\(|if \(grid\.elements > ")
"""Statements whose numbers may depend on the type."""
_MEMBER_TEMPLATE = re.compile(r"\.(?!template |AllocTensor<|DeQue<|Get<)(?=[A-Z]\w*<)")
"""Those of queues and buffers, whose types never depend on `T`, are left out."""
_ALIKE = 0.5
_WORTH_WEAVING = 0.85
"""Many small branches are harder to read than one for each type, so they must be shorter."""


class Template:
    def __init__(self, instances: Sequence[tuple[str, ...]]) -> None:
        """Each instance is the types of its arrays."""
        varying = dict.fromkeys(t for t in zip(*instances, strict=True) if len(set(t)) > 1)
        self.parameters = {"TUV"[n] if n < 3 else f"T{n}": t for n, t in enumerate(varying)}
        """For each, its type in every instance."""
        self.everyone = list(range(len(instances)))

    @property
    def head(self) -> list[str]:
        listed = ", ".join(f"typename {name}" for name in self.parameters)
        return [f"template <{listed}>"] * bool(listed)

    def arguments(self, instance: int | None = None) -> str:
        types = [t if instance is None else each[instance] for t, each in self.parameters.items()]
        return f"<{', '.join(types)}>" * bool(types)

    def unified(self, each: Each) -> str | None:
        """One statement that means each of these, if there is one."""
        first, *rest = texts = list(each.values())
        if all(text == first for text in rest):
            return first
        if "\n" in first and all(text.count("\n") == first.count("\n") for text in rest):
            rows = zip(*(text.split("\n") for text in texts), strict=True)
            lines = [self.unified(dict(zip(each, row, strict=True))) for row in rows]
            return None if None in lines else "\n".join(map(str, lines))
        if all(text.lstrip().startswith("//") and "\n" not in text for text in texts):
            return self._comment(texts)
        if any("half(" in text for text in texts):  # So that `half(1.0f)` and `1.0f` are `T(1.0f)`.
            texts = [
                text if "half(" in text else _FLOAT.sub(r"float(\g<0>)", text) for text in texts
            ]
        split = [_TOKEN.findall(text) for text in texts]
        if len(set(map(len, split))) > 1:
            return None
        tokens = [
            column[0]
            if len(set(column)) == 1
            else self._hole(dict(zip(each, column, strict=True)), first)
            for column in zip(*split, strict=True)
        ]
        return None if None in tokens else "".join(map(str, tokens))

    def _comment(self, texts: list[str]) -> str:
        types = iter(zip(*map(_TYPE.findall, texts), strict=False))
        return _TYPE.sub(lambda x: x[0] if len(set(next(types, x[0]))) == 1 else "T", texts[0])

    def _hole(self, tokens: Each, statement: str) -> str | None:
        for name, types in self.parameters.items():
            if all(types[n] == token for n, token in tokens.items()):
                return name
        if not all(map(str.isdecimal, tokens.values())):
            return None
        for name, types in self.parameters.items():
            widths = {n: _BYTES.get(types[n], 0) for n in tokens}
            if _SIZING.match(statement) and all(widths[n] == int(tokens[n]) for n in tokens):
                return f"sizeof({name})"
            spans = {widths[n] * int(tokens[n]) for n in tokens}
            if spans in ({32}, {256}) and re.search(r"PadTo\(|ALIGNMENT =", statement):
                return f"{'BLOCK' if 32 in spans else 'REPEAT'}_LANES<{name}>"
        if not _SIZING.match(statement):
            return None
        groups = {token: [n for n in tokens if tokens[n] == token] for token in tokens.values()}
        *others, last = sorted(groups, key=lambda token: len(groups[token]))
        choices = (f"{self._test(groups[token], list(tokens))} ? {token} : " for token in others)
        return f"({''.join(choices)}{last})"

    def _test(self, chosen: list[int], among: list[int]) -> str:
        """A condition that holds for the chosen instances, and for no other among these."""
        tests = []
        for name, types in self.parameters.items():
            inside = dict.fromkeys(types[n] for n in chosen)
            outside = dict.fromkeys(types[n] for n in among if n not in chosen)
            if inside.keys().isdisjoint(outside):
                if len(outside) < len(inside):
                    return " && ".join(f"!std::is_same_v<{name}, {type}>" for type in outside)
                return " || ".join(f"std::is_same_v<{name}, {type}>" for type in inside)
        for n in chosen:
            both = (
                f"std::is_same_v<{name}, {types[n]}>" for name, types in self.parameters.items()
            )
            tests.append(f"({' && '.join(both)})")
        return " || ".join(tests)

    def exactly(self, bodies: Bodies) -> list[str] | None:
        """The lines of one body with no branch that means each of these, if there is one."""
        split = {n: _statements(body) for n, body in bodies.items()}
        if len(set(map(len, split.values()))) > 1:
            return None
        rows = (dict(zip(split, row, strict=True)) for row in zip(*split.values(), strict=True))
        merged = list(map(self.unified, rows))
        return None if None in merged else [x for text in merged for x in str(text).split("\n")]

    def merged(self, bodies: Bodies) -> list[str]:
        """The shortest body that we find to mean each of these."""
        if (lines := self.exactly(bodies)) is not None:
            return lines
        clusters: list[Bodies] = []
        for n, body in bodies.items():
            own = _outline(_statements(body))
            for cluster in clusters:
                other = _outline(_statements(next(iter(cluster.values()))))
                if SequenceMatcher(None, other, own, autojunk=False).ratio() >= _ALIKE:
                    cluster[n] = body
                    break
            else:
                clusters.append({n: body})
        if len(clusters) > 1:
            return self._chain([(list(one), self.merged(one)) for one in clusters], list(bodies))
        whole, woven = self._branches(bodies), self._woven(bodies)
        return woven if woven and len(woven) < _WORTH_WEAVING * len(whole) else whole

    def _branches(self, bodies: Bodies) -> list[str]:
        groups: list[Bodies] = []
        for n, body in bodies.items():
            if group := next((g for g in groups if self.exactly({**g, n: body}) is not None), None):
                group[n] = body
            else:
                groups.append({n: body})
        return self._chain([(list(g), self.exactly(g) or []) for g in groups], list(bodies))

    def _chain(self, branches: list[tuple[list[int], list[str]]], among: list[int]) -> list[str]:
        if len(branches) == 1:
            return branches[0][1]
        lines: list[str] = []
        for group, body in sorted(branches, key=lambda branch: len(branch[0])):
            if any(body):
                test = f"if constexpr ({self._test(group, among)}) " * (len(group) < len(among))
                inner = "\n".join(body).strip("\n").split("\n")
                lines += [f"{'} else ' * bool(lines)}{test}{{", *(x and f"    {x}" for x in inner)]
                among = [n for n in among if n not in group]
        return lines + ["}"] * bool(lines)

    def _woven(self, bodies: Bodies) -> list[str] | None:
        """Shares the statements that all have, and branches only for the rest."""
        split = {n: _statements(body) for n, body in bodies.items()}
        leader = max(split.values(), key=len)
        split = self._shared_first({n: _renamed(own, leader) for n, own in split.items()})
        rows = _aligned(split)
        shared = [self.unified(row) if len(row) == len(split) else None for row in rows]
        for n in range(2, len(rows)):  # A barrier that only some need joins the branch before it.
            is_barrier = all(x.startswith("PipeBarrier") for x in rows[n].values())
            if (
                is_barrier
                and shared[n] is shared[n - 2] is None
                and (shared[n - 1] or "").startswith("//")
            ):
                rows[n - 1 : n + 1], shared[n - 1 : n + 1] = (
                    [rows[n], rows[n - 1]],
                    [None, shared[n - 1]],
                )
        for n in range(1, len(rows) - 1):  # One statement is not worth ending a branch for.
            is_alone = shared[n - 1] is shared[n + 1] is None and bool(shared[n])
            if is_alone and {*rows[n - 1], *rows[n + 1]} == {*split}:
                shared[n] = None
        # What a branch declares for statements after it must be declared outside it.
        ends = [n for n in range(len(rows) + 1) if n == len(rows) or shared[n] is not None]
        last = {
            x: n
            for n, row in enumerate(rows)
            for text in row.values()
            for x in _TOKEN.findall(text)
        }
        declared: dict[str, Each] = {}
        escapes = set[str]()
        for number, row in enumerate(rows):
            for n, found in ((n, _DECLARATION.match(text)) for n, text in row.items()):
                if found and shared[number] is None:
                    declared.setdefault(found[2], {})[n] = found[1]
                    escapes |= {found[2]} if last[found[2]] >= ends[bisect(ends, number)] else set()
        hoisted = {name: self.unified(declared[name]) or "" for name in declared if name in escapes}
        if not all(map(_is_tensor, hoisted.values())):
            return None
        out = Lines()
        for is_shared, run in groupby(zip(rows, shared, strict=True), lambda x: x[1] is not None):
            if is_shared:
                out.add(*(line for _, text in run for line in str(text).split("\n")))
                continue
            own: Bodies = {n: [] for n in split}
            names: dict[str, list[str]] = {}
            for n, text in (pair for row, _ in run for pair in row.items()):
                if (found := _DECLARATION.match(text)) and found[2] in escapes:
                    if type := hoisted.pop(found[2], None):
                        names.setdefault(type, []).append(found[2])
                    text = text[found.start(2) :]
                own[n] += text.split("\n")
            for type, listed in names.items():
                out.add(*(f"{type} {x.rstrip(',')};" for x in wrap(", ".join(listed), 88)))
            out.add(*self._branches(own))
        return out.lines

    def _shared_first(self, split: Bodies) -> Bodies:
        """Moves to the front the opening declarations that all have, to leave one branch."""
        opening = {
            n: {
                found[2]: text
                for text in takewhile(_is_tensor, own)
                if (found := _DECLARATION.match(text))
            }
            for n, own in split.items()
        }
        shared: list[str] = []
        for name, text in next(iter(opening.values())).items():
            each = {n: own[name] for n, own in opening.items() if name in own}
            is_ready = {*_LOCAL.findall(text)} <= {*shared, name}
            shared += [name] * bool(len(each) == len(split) and is_ready and self.unified(each))
        return {
            n: [*map(own.pop, shared), *own.values(), *split[n][count:]]
            for n, own in opening.items()
            for count in [len(own)]
        }

    def disambiguated(self, lines: list[str], members: list[str]) -> list[str]:
        """C++ needs `template` before a member template of a type that depends on `T`."""
        if not self.parameters:
            return lines
        names = "|".join(self.parameters)
        declaration = rf"(?:\bauto&?|\w<[^=;(]*\b(?:{names})\b[^=;(]*>) ([\w, ]+)"
        declared = " ".join(re.findall(declaration, "\n".join([*members, *lines])))
        depends = re.compile(rf"\b({'|'.join([names, *declared.replace(',', ' ').split()])})\b")
        return [_MEMBER_TEMPLATE.sub(".template ", x) if depends.search(x) else x for x in lines]


def _statements(lines: list[str]) -> list[str]:
    """The outermost statements. A comment and a blank line each count as one."""
    statements: list[str] = []
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if statements and (line or following).startswith((" ", "}")):
            statements[-1] += f"\n{line}"
        else:
            statements.append(line)
    return statements


def _is_tensor(statement: str) -> bool:
    return statement.startswith("LocalTensor<")


def _likeness(statement: str) -> str:
    """What remains of a statement without its types, and the numbers that may follow from them."""
    statement = re.sub(r"\b\d+\b(?=[ ;,)])|[()]", "", statement)
    return _TYPE.sub("", re.sub(r"^// .*?:\d+: ", "// ", statement))


def _outline(statements: list[str]) -> list[str]:
    return [_likeness(_LOCAL.sub("@", x)) for x in statements if not _is_tensor(x)]


def _pairs(a: list[str], b: list[str]) -> Iterator[tuple[int, int]]:
    for start, other, size in SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks():
        yield from zip(range(start, start + size), range(other, other + size), strict=True)


def _renamed(own: list[str], leader: list[str]) -> list[str]:
    """Gives the tensors of the opening declarations the names that the leader has in their place.

    Where the leader has several, as for a value before and after a cast, the others are aliases.
    """
    opening = list(takewhile(_is_tensor, own))
    types = {found[2]: found[1] for found in map(_DECLARATION.match, opening) if found}
    rest, theirs = own[len(opening) :], [x for x in leader if not _is_tensor(x)]
    if any(map(_is_tensor, rest)):
        return own
    matched = {j: _LOCAL.findall(theirs[i]) for i, j in _pairs(_outline(theirs), _outline(rest))}
    votes = Counter(
        pair
        for j, names in matched.items()
        for pair in zip(names, _LOCAL.findall(rest[j]), strict=True)
    )
    inner = {*_LOCAL.findall("\n".join(own))} - types.keys()
    owners: dict[str, str] = {}
    for name, old in sorted(votes, key=lambda pair: (pair[0] != pair[1], -votes[pair])):
        if old in types and name not in inner:
            owners.setdefault(name, old)
    new = {old: name for name, old in reversed(owners.items())}
    taken = {*owners, *types, *inner}
    for old in (old for old in types if old not in new):
        new[old] = old
        while new[old] in owners or (new[old] != old and new[old] in taken):
            new[old] += "0"
        taken.add(new[old])

    def rewritten(statement: str, wanted: Sequence[str] = ()) -> str:
        names = iter(wanted)
        return _LOCAL.sub(
            lambda x: name if owners.get(name := next(names, "")) == x[0] else new.get(x[0], x[0]),
            statement,
        )

    aliases = [f"{types[old]} {x} = {new[old]};" for x, old in owners.items() if x != new[old]]
    rest = [rewritten(statement, matched.get(j, ())) for j, statement in enumerate(rest)]
    return [*map(rewritten, opening), *aliases, *rest]


def _aligned(split: Bodies) -> list[Each]:
    """All the statements in order, with those that are alike in one row."""
    rows: list[Each] = []
    for n, own in sorted(split.items(), key=lambda pair: -len(pair[1])):
        keys = [_likeness(next(iter(row.values()))) for row in rows]
        merged, row, statement = [], 0, 0
        for i, j in [*_pairs(keys, list(map(_likeness, own))), (len(rows), len(own))]:
            merged += [*rows[row:i], *({n: text} for text in own[statement:j])]
            merged += [{**rows[i], n: own[j]}] if j < len(own) else []
            row, statement = i + 1, j + 1
        rows = merged
    return rows
