"""Prints the tiling data, and the tiling function, which picks a call's variant and fills it in."""

import re
from contextlib import nullcontext
from typing import TypeVar

from hfusion_py.backends.ascendc.choice import print_choice
from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.interface import Slot
from hfusion_py.backends.ascendc.program import Kind, Program
from hfusion_py.backends.ascendc.sizes import print_sizes
from hfusion_py.backends.ascendc.text import Lines, c_string, standard_includes
from hfusion_py.backends.ascendc.tiling import Split

NOT_TAKEN = "no variant takes this call. The operator takes:"
_MESSAGE = re.compile(r'return ".*";')
_MEANINGS = {
    "isResident": "Whether one tile holds the reduced axes.",
    "isWanted": "Whether the sizes call for this kernel. If not, its grid stays empty.",
}
Body = TypeVar("Body")


def print_tiling_data(op: Definition) -> str:
    out = Lines()
    out.add("#pragma once", "", '#include "hfusion_grid.h"', "")
    views = {one.struct: 0 for one in op.splits}
    for launch in op.splits:
        views[launch.struct] = max(views[launch.struct], *(len(x.box_views) for x in launch.forms))
    for struct, count in views.items():
        with out.block(f"struct {op.name}{struct}", "};"):
            out.add("hfusion::TileGrid grid;")
            if count:
                out.add("hfusion::BoxGrid box;", f"hfusion::BoxLayout layouts[{count}];")
            for name, type in op.fields.items():
                out.add(f"{type} {name};" + f"  // {_MEANINGS.get(name)}" * (name in _MEANINGS))
        out.add("")
    with out.block(f"struct {op.op_type}Data", "};"):
        out.add(*(f"{type} {field};" for field, type in op.launch_fields.items()))
        temporaries = {
            x.name: 0 for program in op.programs for x in program.of_kind(Kind.WORKSPACE)
        }
        out.add(*(f"int64_t {name}Offset;  // In the workspace." for name in temporaries))
        out.add("int64_t workspaceBytes;")
    return str(out)


def print_plan(op: Definition) -> str:
    out = Lines()
    _structs(op, out)
    sizes = _size_functions(op, out)
    splits = _split_functions(op, out)
    out.add("", "// The tiling key of the first variant that takes the call, or -1.")
    head = f"inline int64_t ChooseKey({op.name}Plan& plan, {_call(op)}, const char*& fault)"
    with out.block(head, own_line=True):
        print_choice(op, sizes, out)
    out.add("", "// Picks the variant and plans its launches. Gives what is wrong, or nullptr.")
    head = f"inline const char* Plan{op.name}({op.name}Plan& plan, int64_t cores, {_call(op)})"
    with out.block(head, own_line=True):
        _plan(op, splits, out)
    head_lines = ["#pragma once", "", *standard_includes(str(out))]
    head_lines += [f'#include "../op_kernel/{op.stem}_tiling.h"', '#include "hfusion_call.h"']
    head_lines += ['#include "hfusion_split.h"', "", f"namespace {op.namespace} {{"]
    head_lines += ["using namespace hfusion;", ""]
    return str(Lines([*head_lines, *out.lines, "", f"}}  // namespace {op.namespace}"]))


def _call(op: Definition) -> str:
    return f"const {op.name}Call& call"


def _structs(op: Definition, out: Lines) -> None:
    """`structs.py` lays out the same, up to `tilingKey`."""
    with out.block(f"struct {op.name}Call", "};"):
        out.add(*(f"{slot.c_type} {slot.name};" for slot in op.parameters))
    out.add("")
    with out.block(f"struct {op.name}Plan", "};"):
        for slot in op.results:
            type = f"ResultList<{op.most_results(slot)}>" if slot.is_list else slot.c_type
            out.add(f"{type} {slot.name};")
        out.add(*(f"int64_t {x.name}Strides[MOST_RANK];" for x in op.inputs if x.is_strided))
        out.add("int64_t tilingKey;", f"{op.op_type}Data tiling;")


def _size_functions(op: Definition, out: Lines) -> dict[Program, str]:
    # Where only the messages differ, the first variant's serve.
    texts = {program: "\n".join(print_sizes(program)) for program in op.programs}
    first = {_MESSAGE.sub("", text): text for text in reversed(texts.values())}
    bodies = {program: first[_MESSAGE.sub("", text)] for program, text in texts.items()}
    names = _numbered("CheckSizes", list(bodies.values()))
    for number, (body, name) in enumerate(names.items()):
        out.add("")
        if number == 0:
            out.add("// Checks the sizes, and sets the results' shapes and the kernels' arguments.")
        with out.block(
            f"inline const char* {name}({op.name}Plan& plan, {_call(op)})", own_line=True
        ):
            out.add(*body.split("\n"))
    return {program: names[body] for program, body in bodies.items()}


def _split_functions(op: Definition, out: Lines) -> dict[Split, str]:
    names = _numbered("CutTiles", list(op.splits.values()))
    for split, name in names.items():
        launches = [launch for launch, own in op.splits.items() if own == split]
        users = dict.fromkeys(op.runs[launch] for launch in launches)
        out.add("", f"// For {', '.join(users)}.")
        workspace = ", int64_t& workspaceBytes" * split.reserves
        parameters = f"{op.name}{launches[0].struct}& launch, int64_t cores{workspace}"
        result = "const char*" if split.may_fail else "void"
        with out.block(f"inline {result} {name}({parameters})", own_line=True):
            out.add(*split.lines)
    return names


def _numbered(stem: str, bodies: list[Body]) -> dict[Body, str]:
    distinct = dict.fromkeys(bodies)
    return {body: stem + str(n) * (len(distinct) > 1) for n, body in enumerate(distinct)}


def _plan(op: Definition, splits: dict[Split, str], out: Lines) -> None:
    out.add("const char* fault = nullptr;", "const int64_t key = ChooseKey(plan, call, fault);")
    with out.block("if (key < 0)"):
        *lines, last = (f"    {c_string(f'{chr(10)}  {line}')}" for line in op.takes())
        out.add(f"return fault != nullptr ? fault : {c_string(NOT_TAKEN)}", *lines, f"{last};")
    out.add("plan.tilingKey = key;")
    for slot in op.outputs:
        if rule := op.dtype_rule(slot):
            source = f"DType::{rule.upper()}" if isinstance(rule, str) else f"{_first(rule)}.dtype"
            out.add(*(f"{info}.dtype = {source};" for info in _items(op, slot)))
    cases: dict[tuple[str, ...], list[int]] = {}
    for key, (program, *_) in enumerate(op.keys):
        cases.setdefault(_case(op, program, splits), []).append(key)
    if len(cases) == 1:
        out.add(*next(iter(cases)))
    else:
        with out.block("switch (key)"):
            for body, keys in cases.items():
                out.add(*(f"case {key}:" for key in keys), *(f"    {x}" for x in (*body, "break;")))
    out.add("return nullptr;")


def _first(slot: Slot) -> str:
    return slot.item(0 if slot.is_list else None)


def _items(op: Definition, slot: Slot) -> list[str]:
    return [slot.item(n) for n in range(op.most_results(slot))] if slot.is_list else [slot.held]


def _case(op: Definition, program: Program, splits: dict[Split, str]) -> tuple[str, ...]:
    out = Lines()
    for port in program.of_kind(Kind.OUTPUT):
        if port.slot and not op.dtype_rule(port.slot):
            out.add(f"{port.info}.dtype = DType::{port.declared.upper()};")
    for launch in program.launches:
        split = op.splits[launch]
        workspace = ", plan.tiling.workspaceBytes" * split.reserves
        call = f"{splits[split]}(plan.tiling.{launch.field}, cores{workspace})"
        is_wanted = f"if (plan.tiling.{launch.field}.isWanted)"
        with out.block(is_wanted) if launch.op.guard else nullcontext():
            if split.may_fail:
                with out.block(f"if (const char* found = {call})"):
                    out.add("return found;")
            else:
                out.add(f"{call};")
    return tuple(out.lines)
