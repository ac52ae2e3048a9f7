"""Rewrites the tables of docs/functions.md from `hfusion_py.numerics`."""

import re
from pathlib import Path

from hfusion_py.numerics.compare import default_tolerance
from hfusion_py.numerics.elements import ELEMENTS, F32, I32
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.numerics.reductions import REDUCERS, identity

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
KINDS = {"float": F32, "int": I32}


def table(*rows):
    header, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def functions():
    rows = [
        (
            f"`{row.name}({', '.join('xyz'[: row.arity])})`",
            ", ".join(kind for kind, element in KINDS.items() if row.accepts(element)),
            "yes" if row.exact else "no",
            row.summary.replace("*", r"\*"),
        )
        for row in FUNCTIONS.values()
    ]
    return table(("Function", "Types", "Exact", "Meaning"), *rows)


def reducers():
    def start(name, element):
        return str(identity(name, element)) if FUNCTIONS[name].accepts(element) else ""

    rows = [(f"`{name}`", start(name, F32), start(name, I32)) for name in REDUCERS]
    return table(("Combiner", "Identity in f32", "Identity in i32"), *rows)


def tolerances():
    rows = [
        (name, *(f"{bound:.3g}" for bound in default_tolerance(element)))
        for name, element in ELEMENTS.items()
        if element.is_float
    ]
    return table(("Type", "`--rtol`", "`--atol`"), *rows)


def updated(text):
    """`text` with a fresh table after each marker."""
    for make in (functions, reducers, tolerances):
        before, marker, after = text.partition(f"<!-- generated: {make.__name__} -->\n")
        if not marker:
            raise SystemExit(f"{PAGE} has no marker for the {make.__name__} table")
        text = before + marker + make() + re.sub(r"\A(\|.*\n)*", "", after)
    return text


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
