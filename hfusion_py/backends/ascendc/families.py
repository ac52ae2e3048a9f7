"""Prints an operator's kernels: equal ones once, and those that differ by type as a template."""

import re
from dataclasses import dataclass, field

from hfusion_py.backends.ascendc.kernel import FORMS, ClassText, KernelText
from hfusion_py.backends.ascendc.program import KernelCall, Program
from hfusion_py.backends.ascendc.templates import Each, Template
from hfusion_py.backends.ascendc.text import Lines, code_span, fill
from hfusion_py.dialect import ascend


@dataclass(eq=False)
class Family:
    """Kernels whose arrays have different types, and which walk their tiles alike."""

    kernels: list[KernelText]
    guards: list[list[str]] = field(default_factory=list)
    """Of the variants that run them."""
    name: str = ""

    @property
    def template(self) -> Template:
        return Template([kernel.types for kernel in self.kernels])

    def admits(self, new: KernelText) -> bool:
        first, kernels = self.kernels[0], [*self.kernels, new]
        if (first.addresses, first.run) != (new.addresses, new.run):
            return False
        if first.launch.struct != new.launch.struct or any(
            x.types == new.types for x in self.kernels
        ):
            return False
        template = Family(kernels).template
        for classes in zip(*(kernel.classes for kernel in kernels), strict=True):
            if (classes[0].space, classes[0].position) != (classes[-1].space, classes[-1].position):
                return False
            if not all(map(template.unified, _members(classes))):
                return False
            process = {n: list(one.methods.values())[1] for n, one in enumerate(classes)}
            if template.exactly(process) is None:
                return False
        return True

    def print(self, launch_type: str) -> list[str]:
        first, template, lines = self.kernels[0], self.template, []
        names = [f"Kernel{self.name}", f"Kernel{self.name}Streamed"]
        if common := [x for x in self.guards[0] if all(x in guard for guard in self.guards)]:
            lines.append(f"// For calls where {' and '.join(map(code_span, common))}.")
        for name, *classes in zip(
            names, *(kernel.classes for kernel in self.kernels), strict=False
        ):
            lines += [*self._class(name, classes, launch_type), ""]
        body = "\n".join(first.run)
        for form, name in zip(FORMS, names, strict=True):
            body = body.replace(form, name + template.arguments())
        return lines + fill(
            "kernel_runner.in",
            template=template.head,
            name=self.name,
            launch=launch_type,
            addresses="".join(f", GM_ADDR {address}" for address in first.addresses),
            phase=", int64_t phase" * first.launch.has_phases,
            body=body.split("\n"),
        )

    def _class(self, name: str, classes: list[ClassText], launch_type: str) -> list[str]:
        template, public, private = self.template, Lines(), Lines()
        members = [template.unified(each) or "" for each in _members(classes)]
        for number, head in enumerate(dict.fromkeys(x for one in classes for x in one.methods)):
            bodies = {n: one.methods[head] for n, one in enumerate(classes) if head in one.methods}
            out = public if number < 2 else private
            with out.block(f"__aicore__ inline void {head}", own_line=True):
                out.add(*template.disambiguated(template.merged(bodies), members))
            out.add("")
        used = {one.used for one in classes}
        constants = template.merged({n: one.constants for n, one in enumerate(classes)})
        return fill(
            "kernel_class.in",
            space=classes[0].space,
            used="up to " * (len(used) > 1) + str(max(used)),
            usable=ascend.chip_of(self.kernels[0].launch.forms[0]).fast_memory,
            notes=[*dict.fromkeys(note for one in classes for note in one.notes)],
            template=template.head,
            name=name,
            launch=launch_type,
            constants=[re.sub(r"= \((.*)\);", r"= \1;", line) for line in constants],
            public=public.lines,
            private=private.lines,
            members=members,
            position=classes[0].position,
        )


def _members(classes: tuple[ClassText, ...] | list[ClassText]) -> list[Each]:
    by_name: dict[str, Each] = {}
    for number, one in enumerate(classes):
        for member in one.members:
            by_name.setdefault(member.split()[-1], {})[number] = member
    return list(by_name.values())


def group_kernels(programs: list[Program], name: str) -> tuple[list[Family], dict[KernelCall, str]]:
    """The families, and for each launch the C++ function that runs its kernel."""
    families: list[Family] = []
    places: dict[str, tuple[Family, int]] = {}
    codes: dict[KernelCall, str] = {}
    for program in programs:
        for launch in program.launches:
            new = KernelText(launch)
            if new.code not in places:
                # Other steps in other types are still one kernel, if they serve the same calls.
                alike = [one for one in families if one.kernels[0].steps == new.steps]
                alike += [
                    one
                    for one in families
                    if (one.guards[0], one.kernels[0].launch.field) == (program.guard, launch.field)
                ]
                if not (family := next((one for one in alike if one.admits(new)), None)):
                    families.append(family := Family([]))
                places[new.code] = family, len(family.kernels)
                family.kernels.append(new)
            places[new.code][0].guards.append(program.guard)
            codes[launch] = new.code
    for number, family in enumerate(families):
        family.name = name + f"Part{number}" * (len(families) > 1)
    runs = {code: f"Run{one.name}{one.template.arguments(n)}" for code, (one, n) in places.items()}
    return families, {launch: runs[code] for launch, code in codes.items()}
