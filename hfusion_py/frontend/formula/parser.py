"""Parses a formula into a flat list of nodes, in which operands come before their users."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from hfusion_py.errors import HFusionError, Location

MAX_LENGTH = 100_000
MAX_TOKENS = 10_000
MAX_NESTING = 100

_KEYWORD_HINTS = {
    "if": "write where(condition, a, b)",
    "and": "write (a) & (b)",
    "or": "write (a) | (b)",
    "not": "write ~(a)",
}


class Node(NamedTuple):
    kind: str
    """The name of a rule of the grammar."""
    text: str
    """The node's own token: a name, a literal or an operator."""
    place: Location
    operands: tuple[int | None, ...]


class _Refusal(Exception):
    """Its arguments are a token, a message and a hint."""


class _Brackets(PostLex):
    """Drops line breaks inside brackets, and stops a formula that is past the limits."""

    always_accept = ("_END",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth = 0
        for count, token in enumerate(stream):
            depth += (token in ("(", "[")) - (token in (")", "]"))
            if depth > MAX_NESTING:
                message = f"brackets are nested deeper than the limit of {MAX_NESTING}"
                raise _Refusal(token, message, "name the parts: t = ...; y = ...")
            if count == MAX_TOKENS:
                message = f"the formula is longer than the limit of {MAX_TOKENS} tokens"
                raise _Refusal(token, message, "write it as a function, with jit")
            if not (depth > 0 and token == "\n"):
                yield token


@cache
def _parser() -> Lark:
    grammar = (files(__package__) / "grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", postlex=_Brackets())


def read_formula(source: str, filename: str) -> list[Node]:
    start = Location(filename, 1, 1)
    if len(source) > MAX_LENGTH:
        raise HFusionError(
            f"the formula is longer than the limit of {MAX_LENGTH} characters", start
        )

    def place(token: Any) -> Location:
        return Location(filename, token.line or 1, token.column or 1)

    try:
        return _flatten(_parser().parse(source), place)
    except _Refusal as refusal:
        token, message, hint = refusal.args
        raise HFusionError(message, place(token), hint) from None
    except UnexpectedCharacters as error:
        raise HFusionError(f"unexpected character {error.char!r}", place(error)) from None
    except UnexpectedToken as error:
        token, hint = error.token, None
        if token.type == "$END":
            end = Location(filename, token.end_line or 1, token.end_column or 1)
            hint = "close the bracket" if {"RPAR", "RSQB"} & set(error.accepts or ()) else None
            raise HFusionError("the formula ends too soon", end, hint) from None
        if token == "=":
            hint = "compare with ==, and write y = y + x in place of y += x"
        elif token.type in ("NAME", "NUMBER"):
            hint = "an operator or a comma is missing before it"
        found = "end of line" if token == "\n" else f"'{token[:40]}'"
        raise HFusionError(f"unexpected {found}", place(token), hint) from None


def _flatten(root: Tree[Token], place: Any) -> list[Node]:
    trees, pending = [], [root]
    while pending:
        trees.append(tree := pending.pop())
        pending += [child for child in tree.children if isinstance(child, Tree)]
    nodes: list[Node] = []
    numbers: dict[int, int] = {}
    for tree in reversed(trees):
        tokens = [child for child in tree.children if isinstance(child, Token)]
        if tree.data == "keyword":
            message = f"'{tokens[0]}' does not work element by element"
            raise _Refusal(tokens[0], message, _KEYWORD_HINTS[tokens[0]])
        if tree.data == "compare" and len(tokens) > 1:
            hint = "write (a < b) & (b < c), with the brackets: & and | bind tighter than <"
            raise _Refusal(tokens[1], "comparisons cannot be chained", hint)
        operands = tuple(
            numbers.get(id(child)) for child in tree.children if not isinstance(child, Token)
        )
        # A call is placed at its function's name, and a node with no token at its first operand.
        own = bool(tokens) and tree.data != "call"
        where = place(tokens[0]) if own else nodes[operands[0] or 0].place
        numbers[id(tree)] = len(nodes)
        nodes.append(Node(str(tree.data), str(tokens[0]) if tokens else "", where, operands))
    return nodes
