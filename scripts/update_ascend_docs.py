"""Writes docs/reference/ascend-support.md, by legalizing each function and cast for each chip."""

from pathlib import Path

from xdsl.ir import Block

from hfusion_py.analysis.ranges import Ranges
from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.errors import HFusionError
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.decompose import RecipeBuilder
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.lowering.ascend.operands import OperandPlacer
from hfusion_py.numerics.casts import cast_fault
from hfusion_py.numerics.elements import ELEMENTS, I1
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.targets import TARGETS
from hfusion_py.targets.instructions import C_TYPES

PAGE = Path(__file__).parents[1] / "docs/reference/ascend-support.md"
TYPES = [ELEMENTS[name] for name in C_TYPES]
CHIPS = {
    "A2, A3": TARGETS["ascend910b"],
    "950": TARGETS["ascend950"],
    "310P": TARGETS["ascend310p"],
}
ONE_CALL, RECIPE, LOOP, REFUSED = "One call", "A recipe", "A scalar loop", "Refused"
PAGE_TEXT = """\
# Ascend support, by function

`scripts/update_ascend_docs.py` writes this page from the compiler's own tables and recipes.

## Slow or refused

Every [function](functions.md) and cast runs on the vector unit, as one call or a recipe of several,
except on f64 and f8, and in these cases. i64 that provably fits 32 bits is computed in i32.

{exceptions}
## One call

On f32, these take a single call. `explain` and `--profile` show what the others take.

{single}
## Accuracy

A result is within 4 ulp in f32 and 1 ulp in 16-bit floats, but for these calls. The figures are the
worst found by running the library's steps on correctly rounded basic calls.

`Tan`, and except on the 950 `Sin` and `Cos`, are called only where the angle is known to lie within
±65504. Any other angle is reduced exactly, and `tan` is then within 6 ulp.

{caveats}"""


def outcome(target, elements, build):
    def tile(element):
        packing = vec.Packing.MASK if element == I1 else vec.Packing.DENSE
        return vec.TileType.of(element, vec.Shape.FULL, packing)

    block = Block()
    kernel = vec.KernelOp("cell", [1, 64], [], Block())
    builder = RecipeBuilder(block, target, Ranges(kernel))
    sources = vec.SweepOp.create(result_types=[tile(element) for element in elements])
    try:
        result = build(*(Lanes(builder, value) for value in sources.results))
    except HFusionError:
        return REFUSED
    block.add_op(vec.YieldOp([result.value]))
    erase_dead(block)
    for op in list(block.ops):
        OperandPlacer(target, kernel).place_operands(op)
    for op in block.ops:
        steps.choose(op, target)
    if any(steps.SCALAR_LOOP in op.attributes for op in block.ops):
        return LOOP
    calls = [call for op in block.ops if (call := steps.call_of(op, target))]
    return ONE_CALL if len(calls) == 1 else RECIPE


def table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def grouped(pairs):
    """For each key, its distinct values as a list in prose."""
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, {})[str(value)] = None
    return {key: ", ".join(values) for key, values in groups.items()}


def function_outcomes(target, element):
    def one(row):
        operands = [I1, element, element] if row.name == "select" else [element] * row.arity
        return outcome(target, operands, lambda x, *others: x.apply(row.name, *others))

    return {f"`{row.name}`": one(row) for row in FUNCTIONS.values() if row.accepts(element)}


def cast_outcomes(target, source):
    for to in TYPES:
        for rule in [CastRule(), *[CastRule(saturate=True)] * to.is_int]:
            if not cast_fault(source, to, rule):
                yield outcome(target, [source], lambda x, to=to, r=rule: x.cast(to, r)), to


def those_with(kind, outcomes):
    """The functions with that outcome, named by the shorter of two lists."""
    chosen = [name for name, found in outcomes.items() if found == kind]
    others = [name for name in outcomes if name not in chosen]
    if len(chosen) <= len(others):
        return ", ".join(chosen)
    return f"Every function but {', '.join(others)}" if others else "Every function"


def exceptions(target):
    for element in TYPES:
        functions = function_outcomes(target, element)
        casts = grouped(cast_outcomes(target, element))
        for kind in (LOOP, REFUSED):
            parts = [those_with(kind, functions), kind in casts and f"casts to {casts[kind]}"]
            if any(parts):
                text = "; ".join(filter(None, parts))
                yield (text[0].upper() + text[1:], kind), element


def caveats(target):
    for key, call in target.instructions.items():
        if call.caveat and not call.step.startswith("precise"):
            element = key.removeprefix(call.step).split()[0]
            yield (f"`{call.name}`", call.caveat.replace("|", r"\|")), element


def by_chips(facts):
    """Rows of chips, types and a fact, with those that chips share given once."""
    pairs = (
        ((types, *fact), chip)
        for chip, target in CHIPS.items()
        for fact, types in grouped(facts(target)).items()
    )
    return [(chips, *rest) for rest, chips in grouped(pairs).items()]


def page():
    f32 = ELEMENTS["f32"]
    single = [
        (name, chip)
        for chip, target in CHIPS.items()
        for name, found in function_outcomes(target, f32).items()
        if found == ONE_CALL
    ]
    single_rows = grouped((chips, name) for name, chips in grouped(single).items()).items()
    caveat_rows = sorted((call, *rest, text) for *rest, call, text in by_chips(caveats))
    return PAGE_TEXT.format(
        exceptions=table(["Chips", "Types", "Case", "Result"], by_chips(exceptions)),
        single=table(["Chips", "Functions"], single_rows),
        caveats=table(["Call", "Chips", "Types", "Caveat"], caveat_rows),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
