"""Tables from an op's class to what is done for it."""

from collections.abc import Mapping
from typing import TypeVar

from xdsl.ir import Operation

from hfusion_py.dialect.locations import error_at

Entry = TypeVar("Entry")


def look_up(table: Mapping[type[Operation], Entry], op: Operation) -> Entry | None:
    """The entry of the op's class, or of its nearest base."""
    for base in type(op).__mro__:
        if base in table:
            return table[base]
    return None


def dispatch(table: Mapping[type[Operation], Entry], op: Operation, who: str) -> Entry:
    if (entry := look_up(table, op)) is None:
        raise error_at(op, f"{who} does not support {op.name}")
    return entry
