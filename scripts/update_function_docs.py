"""Rewrites the tables of docs/reference/functions.md from `hfusion_py.numerics`."""

from pathlib import Path

from hfusion_py.numerics.compare import default_tolerance
from hfusion_py.numerics.elements import ELEMENTS, F32, I32
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.numerics.reductions import REDUCERS, identity

PAGE = Path(__file__).parents[1] / "docs/reference/functions.md"
KINDS = {"float": F32, "int": I32}


def table(*rows):
    header, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def functions():
    groups = {}
    for row in FUNCTIONS.values():
        kinds = " and ".join(f"{kind}s" for kind, element in KINDS.items() if row.accepts(element))
        heading = f"On {kinds}, {'exact' if row.exact else 'inexact'}"
        call = f"`{row.name}({', '.join('xyz'[: row.arity])})`"
        groups.setdefault(heading, []).append((call, row.summary.replace("*", r"\*")))
    return "\n".join(table((heading, "Meaning"), *rows) for heading, rows in groups.items())


def reducers():
    starts = {}
    for name in REDUCERS:
        element = I32 if FUNCTIONS[name].accepts(I32) else F32
        starts.setdefault(str(identity(name, element)), []).append(f"`{name}`")
    rows = [(", ".join(names), start) for start, names in starts.items()]
    return table(("Combiner", "Identity, in i32 or f32"), *rows)


def tolerances():
    rows = [
        (name, *(f"{bound:.3g}" for bound in default_tolerance(element)))
        for name, element in ELEMENTS.items()
        if element.is_float
    ]
    return table(("Type", "`--rtol`", "`--atol`"), *rows)


def page():
    """The page, with fresh tables between its markers."""
    text = PAGE.read_text("utf-8")
    for make in (functions, reducers, tolerances):
        before, start, rest = text.partition(f"<!-- generated: {make.__name__} -->\n")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            raise SystemExit(f"{PAGE} has no markers for the {make.__name__} table")
        text = before + start + make() + "\n" + end + after
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
