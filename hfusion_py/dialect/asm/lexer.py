"""MLIR's tokens from one regular expression: quicker than xDSL's, and kinder to pasted text."""

import re
import unicodedata

from xdsl.utils.lexer import Input, Span, Token
from xdsl.utils.mlir_lexer import KIND_BY_PUNCTUATION_SPELLING, MLIRLexer, StringLiteral
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from hfusion_py.dialect.base.faults import Unreadable

STRING = r'"(?:[^"\\\n]++|\\["nt\\]|\\[0-9a-fA-F]{2})*+"'
COMMENT = r"//[^\n\r]*+"
_BARE = r"[a-zA-Z_][a-zA-Z0-9_$.]*+"
SUFFIX = r"(?:[0-9]++|[a-zA-Z$._-][a-zA-Z0-9$._-]*+)"

_PATTERNS = (
    (None, r"->|\{-\#|\#-\}|\.\.\.|[-:,=<>{}()\[\]+?/*|]"),
    (Kind.PERCENT_IDENT, f"%{SUFFIX}"),
    (Kind.BARE_IDENT, _BARE),
    (Kind.HASH_IDENT, f"#{SUFFIX}"),
    (Kind.FLOAT_LIT, r"[0-9]++\.[0-9]*+(?:[eE][-+]?[0-9]++)?"),
    (Kind.INTEGER_LIT, r"0x[0-9a-fA-F]++|[0-9]++"),
    (Kind.STRING_LIT, STRING),
    (Kind.AT_IDENT, f"@(?:{_BARE}|{STRING})"),
    (Kind.CARET_IDENT, rf"\^{SUFFIX}"),
    (Kind.EXCLAMATION_IDENT, f"!{SUFFIX}"),
    (Kind.EOF, r"\Z"),
)
# `\s` takes in no-break and ideographic spaces; the others are zero-width marks.
_BLANK = rf"(?:[\s\ufeff\u200b]++|{COMMENT})*+"
_TOKEN = re.compile(_BLANK + "(?:" + "|".join(f"({p})" for _, p in _PATTERNS) + ")?")
_KINDS = (None, *(kind for kind, _ in _PATTERNS))
_PUNCTUATION: dict[str, Kind] = dict(KIND_BY_PUNCTUATION_SPELLING)

# Look-alikes that Unicode's own compatibility mapping does not lead back to ASCII.
_ASCII_FOR = {
    "\N{MULTIPLICATION SIGN}": "x",
    "\N{RIGHTWARDS ARROW}": "->",
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "\N{EM DASH}": "-",
    "\N{LEFT DOUBLE QUOTATION MARK}": '"',
    "\N{RIGHT DOUBLE QUOTATION MARK}": '"',
    "\N{IDEOGRAPHIC FULL STOP}": ".",
    "\N{IDEOGRAPHIC COMMA}": ",",
    "\N{LEFT DOUBLE ANGLE BRACKET}": "<",
    "\N{RIGHT DOUBLE ANGLE BRACKET}": ">",
    "\N{LEFT ANGLE BRACKET}": "<",
    "\N{RIGHT ANGLE BRACKET}": ">",
    "\N{LEFT BLACK LENTICULAR BRACKET}": "[",
    "\N{RIGHT BLACK LENTICULAR BRACKET}": "]",
}


class LazyToken(Token[Kind, str]):
    """A token that knows its text, and makes its span only when asked."""

    text = ""

    def __init__(self, kind: Kind, text: str, start: int, input: Input[str]) -> None:
        self.kind = kind
        self.text = text
        self.start = start
        self.input = input

    @property
    def span(self) -> Span[str]:  # type: ignore[override]
        return Span(self.start, self.start + len(self.text), self.input)


class Lexer(MLIRLexer):
    def lex(self) -> LazyToken:
        match = _TOKEN.match(self.input.content, self.pos)
        assert match is not None
        group = match.lastindex
        if group is None:
            raise self._stray(match.end())
        text = match[group]
        start, self.pos = match.span(group)
        kind = _KINDS[group] or _PUNCTUATION[text]
        if kind is Kind.STRING_LIT and "\\" in text:
            try:
                StringLiteral(start, self.pos, self.input).bytes_contents.decode()
            except UnicodeError:
                kind = Kind.BYTES_LIT
        return LazyToken(kind, text, start, self.input)

    def _stray(self, at: int) -> Unreadable:
        span = Span(at, at + 1, self.input)
        character = span.text
        if character == '"':
            return Unreadable(span, "this string has no end on its line, or a bad escape")
        if character in "%@#^!":
            hint = "names are made of ASCII letters, digits and _ $ ."
            return Unreadable(span, f"expected a name after '{character}'", hint)
        plain = _ASCII_FOR.get(character) or unicodedata.normalize("NFKC", character)
        shown = f"'{character}' " if character.isprintable() else ""
        return Unreadable(
            span,
            f"unexpected character {shown}(U+{ord(character):04X})",
            f"write the ASCII '{plain}'" if plain != character and plain.isascii() else None,
        )
