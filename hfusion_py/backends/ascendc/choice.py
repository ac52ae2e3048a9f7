"""Prints the tests by which the tiling function picks a call's variant."""

from collections.abc import Mapping

from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.program import Program
from hfusion_py.backends.ascendc.text import Lines


def print_choice(op: Definition, checks: Mapping[Program, str], out: Lines) -> None:
    """`checks` names the function that checks each variant's sizes."""
    keys = {program: key for key, programs in enumerate(op.keys) for program in programs}
    groups: list[list[Program]] = []
    for program in op.programs:
        # It may join the variant of one rank less, unless another in between could take its calls.
        for group in reversed(groups):
            is_alike = (keys[group[0]], checks[group[0]]) == (keys[program], checks[program])
            if is_alike and _ranks([*group, program]):
                group.append(program)
                break
            if any(_may_overlap(other, program) for other in group):
                groups.append([program])
                break
        else:
            groups.append([program])
    tests = [_ranks(group) or group[0].conditions for group in groups]
    common = [x for x in tests[0] if len(tests) > 1 and all(x in other for other in tests)]
    if common:
        with out.block(f"if (!({' && '.join(common)}))"):
            out.add("return -1;")
    for (program, *_), conditions in zip(groups, tests, strict=True):
        own = [condition for condition in conditions if condition not in common]
        with out.block(
            f"if ({' && '.join([*own, f'Passes({checks[program]}(plan, call), fault)'])})"
        ):
            out.add(f"return {keys[program]};")
    out.add("return -1;")


def _may_overlap(a: Program, b: Program) -> bool:
    types = {port.info: (port.declared, len(port.shape)) for port in a.tensors}
    return all(types.get(x.info, own := (x.declared, len(x.shape))) == own for x in b.tensors)


def _ranks(group: list[Program]) -> list[str] | None:
    """The conditions of variants that differ only in a rank, which goes up by one each time."""
    if len(group) < 2 or len({(len(one.conditions), len(one.tensors)) for one in group}) > 1:
        return None
    tensors = [{port.match: port for port in program.tensors} for program in group]
    conditions, leader = [], None
    for column in zip(*(program.conditions for program in group), strict=True):
        ports = [own[text] for own, text in zip(tensors, column, strict=True) if text in own]
        if len(set(column)) == 1:
            conditions.append(column[0])
            continue
        if len(ports) < len(group) or len({(port.info, port.declared) for port in ports}) > 1:
            return None
        leader, port = leader or ports[0], ports[0]
        least = len(leader.shape)
        if [one.shape for one in ports] != [(None,) * (least + n) for n in range(len(group))]:
            return None
        ranks = (least, least + len(group) - 1) if port is leader else [f"{leader.info}.rank"] * 2
        arguments = port.info, f"DType::{port.declared.upper()}", *map(str, ranks)
        conditions.append(f"MatchesRanks({', '.join(arguments)})")
    return conditions if leader else None
