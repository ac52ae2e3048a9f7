"""Where in the user's source an op came from. xDSL's `clone` keeps an op's location."""

from functools import lru_cache

from xdsl.dialects.builtin import (
    ArrayAttr,
    CallSiteLoc,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    StringAttr,
)
from xdsl.ir import Attribute, Operation

from hfusion_py.errors import HFusionError, Location

_string = lru_cache(maxsize=64)(StringAttr)
_number = lru_cache(maxsize=1024)(IntAttr)


def location_attr(location: Location) -> FileLineColLoc:
    # Every op needs one, and the constructor's checks cost a third of reading the op.
    attr = FileLineColLoc.__new__(FileLineColLoc)
    file, line, column = location
    vars(attr).update(filename=_string(file), line=IntAttr(line), column=_number(column))
    return attr


def place_in(attr: Attribute) -> Location | None:
    """The first file, line and column that a location attribute holds."""
    match attr:
        case FileLineColLoc():
            return Location(attr.filename.data, attr.line.data, attr.column.data)
        case NameLoc() | CallSiteLoc():
            parts = attr.parameters
        case FusedLoc():
            parts = attr.locations.data if isinstance(attr.locations, ArrayAttr) else ()
        case _:
            return None
    return next(filter(None, map(place_in, parts)), None)


def location_of(op: Operation) -> Location | None:
    """The op's own place, or else that of the nearest op around it that has one."""
    around: Operation | None = op
    while around is not None:
        if place := place_in(around.location):
            return place
        around = around.parent_op()
    return None


def error_at(op: Operation, message: str, hint: str | None = None) -> HFusionError:
    return HFusionError(message, location_of(op), hint)


_ASSERTION = "assertion: "


def asserting(message: str, location: LocationAttr) -> LocationAttr:
    """Marks an op whose index check implements an assertion, so that its error has this message."""
    return NameLoc(StringAttr(_ASSERTION + message), location)


def assertion_of(op: Operation) -> str | None:
    name = op.location.desc.data if isinstance(op.location, NameLoc) else ""
    return name.removeprefix(_ASSERTION) if name.startswith(_ASSERTION) else None
