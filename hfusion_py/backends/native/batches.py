"""Spills per-row scalars to the stack, so that row ops vectorize across a batch of rows."""

from collections.abc import Iterable

from xdsl.ir import SSAValue

from hfusion_py.backends.native import memory
from hfusion_py.backends.native.ir import Function, Type, Value


class Batch:
    def __init__(self, code: Function) -> None:
        self._code = code
        self._places: dict[SSAValue, tuple[Value, Type]] = {}

    def put(self, name: SSAValue, rows: Value) -> None:
        address = self._code.reserve(rows.type.ints(max(rows.type.bits, 8)))
        self._places[name] = address, rows.type
        memory.store(address, rows, self._code.index(1), None)

    def put_row(self, name: SSAValue, row: Value, value: Value) -> None:
        """Sets one row's value. `put` must come first, to define the lanes past the last row."""
        memory.store(self._address(name, row), value, self._code.index(0), None)

    def take(self, names: Iterable[SSAValue], row: Value | None = None) -> dict[SSAValue, Value]:
        """Reloads the spilled ones among `names`: one row's as a splat, or a lane for each row."""
        step = self._code.index(row is None)
        return {
            name: memory.load(self._address(name, row or 0), self._places[name][1], step, None)
            for name in dict.fromkeys(names)
            if name in self._places
        }

    def _address(self, name: SSAValue, row: Value | int) -> Value:
        address, type = self._places[name]
        return address.offset(row, max(type.bits // 8, 1))
