"""How an Ascend C instruction is described. The records are in `instruction_table.py`."""

import re
from dataclasses import KW_ONLY, dataclass
from enum import Flag, auto
from functools import cache
from typing import NamedTuple

from xdsl.utils.str_enum import StrEnum

from hfusion_py.numerics.elements import F64, Element


class Feature(Flag):
    NONE = 0
    BF16 = auto()  # moves and casts
    BF16_ARITHMETIC = auto()
    ALL_CASTS = auto()  # with i64, between i16 and f32, f32 to whole numbers, and in every mode
    I32_EQUALITY = auto()
    VALUE_REDUCTIONS = auto()  # WholeReduceMax and WholeReduceMin can leave the index out
    SORTING = auto()
    PADDED_DMA = auto()  # DataCopyPad, which moves any number of bytes
    BROADCAST_ANY_ROWS = auto()
    EXACT_BRCB = auto()  # 16-bit Brcb leaves the bytes after its destination alone
    VECTOR_CORES = auto()  # they are apart from the cube cores, and can wait for each other
    ALL_INTEGERS = auto()  # most calls take 8 and 64 bits too, and integers divide and compare
    SHIFTS = auto()
    LANE_SHIFTS = auto()  # by a count for each lane
    SUBNORMALS = auto()  # Div, Sqrt, Exp and Ln keep them unasked
    PRECISION_CONFIGS = auto()
    MEMORY_LIBRARY = auto()  # the high-level calls are made of basic calls on UB
    REGISTER_LIBRARY = auto()
    ORDERS_CALLS = auto()  # the hardware makes a vector call wait for those that it depends on


class Form(StrEnum):
    """How the operands are passed."""

    TENSORS = "tensors"
    SCALAR_LAST = "scalar_last"
    SCALAR_FIRST = "scalar_first"
    STRIDED = "strided"  # zero strides repeat a row, or a block for each row or for all
    SCALAR_EACH_ROW = "scalar_each_row"
    OVER_ROWS = "over_rows"  # a reduction with a result for each column
    OVER_BOTH = "over_both"
    OVER_STEPS = "over_steps"  # a reduction with a result for each lane


class Part(StrEnum):
    """Which of an instruction's C++ snippets is meant: `text`, `starts`, `joins` or `setup`."""

    CALL = "call"
    START = "start"
    JOIN = "join"
    SETUP = "setup"


class Temp(NamedTuple):
    """Bytes of the shared temporary buffer that a call takes."""

    least: int
    per_lane: int
    """With this much for each lane, the call makes one pass."""
    can_loop: bool = True
    """Whether less will do, down to `least`."""
    per_row: int = 0
    per_column: int = 0
    per_long_row: int = 0
    """For each row that is longer than a repeat."""
    extra: int = 0
    """On top of the rest."""


Types = dict[str, Feature]
"""Maps each type that an instruction takes to the features that a chip needs for it."""


@dataclass(frozen=True)
class Instruction:
    step: str  # its meaning: a row of the function table, a cast, a reduction or a move
    name: str
    types: Types
    text: str  # its C++, with the fields of `backends/ascendc/calls.py`
    form: Form = Form.TENSORS
    _: KW_ONLY
    in_place: bool = False  # the result may lie where an operand does
    accumulates: bool = False  # the result lies where its last operand does
    spoils: bool = False  # it writes to its operand too
    temp: Temp | None = None
    overrun: int = 0  # the bytes after its result that it also writes
    config: str | None = None  # the algorithm to ask for, as `Family::NAME`
    starts: str = ""  # the C++ that gives `{total}` its value before a sweep, if it is no fill
    setup: str = ""  # C++ that runs once, before the first tile
    is_pair: bool = False  # beside each result it keeps a second value, for `joins`
    joins: str = ""  # in a sweep, the C++ that joins `{out}` to `{total}`, after a barrier
    partial: bool = False  # it is wrong for some inputs, which a recipe must keep from it
    is_fast: bool = False  # `fast_math` takes it as it is, though it is partial
    caveat: str | None = None  # how the result can still differ from the function's
    cycles: int = 1  # for each repeat; of a high-level call, a rough count of its steps
    header: str = "reduce"  # the `hfusion_*.h` that defines it or includes what does

    def text_of(self, part: Part) -> str:
        texts = {Part.START: self.starts, Part.JOIN: self.joins, Part.SETUP: self.setup}
        return texts.get(part, self.text)

    def operands(self, part: Part) -> tuple[str, ...]:
        """The fields of that text which are values, in the order that `ascend.call` takes them."""
        return _operands_in(self.text_of(part))


@cache
def _operands_in(text: str) -> tuple[str, ...]:
    named = re.findall(r"\{(\w+)", text)
    order = "total", "out", "x", "y", "z", "planes", "view", "identity", "tmp"
    return tuple(name for name in order if name in named)


def mnemonic(step: str, element: str, form: Form = Form.TENSORS) -> str:
    """The key of an instruction in a chip's table."""
    return f"{step} {element}" + f" {form}" * (form is not Form.TENSORS)


C_TYPES = {
    "i1": "uint8_t",
    "i8": "int8_t",
    "i16": "int16_t",
    "i32": "int32_t",
    "i64": "int64_t",
    "f16": "half",
    "bf16": "bfloat16_t",
    "f32": "float",
}


def type_hint(element: Element) -> str:
    """For the error about a type that is not among those."""
    narrowing = ", or let the pass hfusion-downgrade-fp64 turn it into f32" * (element == F64)
    return f"use f32, f16 or bf16{narrowing}"
