"""What ops raise. These are xDSL's exceptions, so xDSL's tools report them too, plus a hint."""

from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.lexer import Span


class Invalid(VerifyException):
    """An op does not verify. `verify_module` adds the op's name and location."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class Unreadable(ParseError):
    """The text does not parse."""

    def __init__(self, span: Span, message: str, hint: str | None = None) -> None:
        super().__init__(span, message)
        self.hint = hint
