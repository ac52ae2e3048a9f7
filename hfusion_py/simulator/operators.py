"""`load_operator`: an operator's host code and kernel, called on numpy arrays as CANN would."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hfusion_py.errors import HFusionError, did_you_mean, warn_at
from hfusion_py.simulator import dtypes, signature, source, tiling
from hfusion_py.simulator.builder import Builder, Folder
from hfusion_py.simulator.diagnostics import UndefinedSymbol
from hfusion_py.simulator.host import Call, Definition, Host, Inferred, Plan, Port, Presence, Tensor
from hfusion_py.simulator.launch import Region, launch
from hfusion_py.simulator.operands import Array, Memory, dense, new_output, workspace
from hfusion_py.simulator.process import Executable
from hfusion_py.simulator.profile import Profile
from hfusion_py.simulator.project import Project, same_name
from hfusion_py.simulator.signature import Layout

_SHAPE_WORDS = 9
"""A kernel that decides an output's shape writes its rank, and up to eight sizes."""


def load_operator(
    folder: Folder,
    *,
    name: str | None = None,
    target: str | None = None,
    include_dirs: Sequence[Folder] = (),
    defines: Mapping[str, object] | None = None,
    strict: bool = False,
) -> "Operator":
    """The operator in a folder's `op_host/` and `op_kernel/`. Call it on numpy arrays.

    This compiles and runs the folder's C++, in child processes that are no sandbox. `name` chooses
    among several operators, and `strict` makes an error of each warning.
    """
    project = Project(Path(folder).absolute(), target)
    given = [include_dirs] if isinstance(include_dirs, str | PathLike) else include_dirs
    folders = [Path(one).absolute() for one in given]
    builder = Builder(project.target, [*folders, *project.host_dirs], dict(defines or {}))
    try:
        host = Host(builder, project.host_files(), project.sources_of)
    except UndefinedSymbol:
        # Most operators call nothing of those that they depend on, which may not build here.
        files = project.host_files()
        more = set(project.dependencies())
        host = Host(builder, files, lambda headers: sorted(more | set(project.sources_of(headers))))
    builder = replace(
        builder, include_dirs=[*folders, *project.kernel_dirs], operator_dirs=project.operator_dirs
    )
    return Operator(project, builder, host, _chosen(project, host.operators, name), strict)


def _chosen(project: Project, operators: Sequence[Definition], name: str | None) -> Definition:
    names = [one.name for one in operators]
    if not operators:
        hint = "end its definition with OP_ADD(Name);"
        raise HFusionError(f"{project.folder / 'op_host'} registers no operator", hint=hint)
    found = [one for one in operators if name is None or same_name(one.name, name)]
    if len(found) != 1:
        problem = "several operators, so name one" if found else f"no operator '{name}'"
        hint = (name and did_you_mean(name, names)) or f"it has {', '.join(names)}"
        raise HFusionError(f"{project.folder} has {problem}", hint=hint)
    if project.target not in found[0].targets:
        hint = f"its OpDef has AddConfig for {', '.join(found[0].targets) or 'no chip'}"
        raise HFusionError(f"{found[0].name} is not configured for {project.target}", hint=hint)
    return found[0]


class Operator:
    """Its kernel is built on the first call with each combination of types and tiling key."""

    def __init__(
        self, project: Project, builder: Builder, host: Host, definition: Definition, strict: bool
    ) -> None:
        self.definition = definition
        self._builder, self._host, self._strict = builder, host, strict
        self._file = project.kernel_file(definition.file or definition.name)
        self._auto_sync = project.auto_sync()
        self._built: dict[tuple[object, ...], Executable] = {}

    def __repr__(self) -> str:
        return f"<operator {signature.describe(self.definition)}>"

    def __call__(self, /, *inputs: Any, out: Any = None, **attributes: Any) -> Any:
        """Gives the output, a tuple of several, or None. Inputs may be given by name too."""
        outputs, _ = self.run(inputs, attributes, out)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def profile(self, /, *inputs: Any, out: Any = None, **attributes: Any) -> Profile:
        """As a call, and gives what the model counted."""
        _, profile = self.run(inputs, attributes, out, profile=True)
        if profile is None:
            raise HFusionError("every output is empty, so no kernel is launched")
        return profile

    def run(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any, profile: bool = False
    ) -> tuple[list[Any], Profile | None]:
        """Gives both the outputs and, if asked, the profile."""
        operator, count = self.definition, len(self.definition.inputs)
        values, attributes = signature.bind(operator, args, kwargs)
        given = signature.bind_outputs(operator, out, values)
        inputs = signature.as_arrays(operator, values, given)
        choices = signature.choose_layouts(operator, [*inputs, *given])
        call = Call(operator, _tensors(operator.inputs, inputs, choices[0]), [], attributes)
        inferred = {} if all(given) else self._infer(call, given, choices[0][count:])
        layouts = self._agreeing(choices, inferred)
        outputs = [
            own
            or [
                new_output(
                    port.name, inferred[n].shape, dtypes.TYPES[layouts[count + n].type].dtype
                )
            ]
            for n, (port, own) in enumerate(zip(operator.outputs, given, strict=True))
        ]
        report, sizes = None, [one.size for own in outputs for one in own]
        if any(sizes) or not sizes or operator.launches_empty:
            call = call._replace(outputs=_tensors(operator.outputs, outputs, layouts[count:]))
            fresh = {id(outputs[number][0]) for number in inferred}
            report = self._launch(
                self._tile(call, inferred), layouts, inputs, outputs, fresh, profile
            )
        results = zip(operator.outputs, outputs, strict=True)
        return [own if p.presence == Presence.DYNAMIC else own[0] for p, own in results], report

    def _infer(
        self, call: Call, given: Sequence[Sequence[Array]], layouts: Sequence[Layout]
    ) -> dict[int, Inferred]:
        """Of each output that is not given. By default it has the first input's shape."""
        operator = self.definition
        inputs = zip(operator.inputs, call.inputs, strict=True)
        shapes = {port.name: own[0].shape for port, own in inputs if own}
        tensors = _tensors(operator.outputs, given, layouts)
        for port, own, layout in zip(operator.outputs, tensors, layouts, strict=True):
            if not own and port.presence == Presence.DYNAMIC:
                hint = f"pass out={{'{port.name}': [...]}}"
                raise HFusionError(f"only the caller knows how many '{port.name}' are", hint=hint)
            if not own:
                own.append(
                    Tensor(*layout, shapes.get(port.shape_from, next(iter(shapes.values()), (-1,))))
                )
        answers = self._host.infer(call._replace(outputs=tensors))
        return {n: answers[sum(map(len, tensors[:n]))] for n, own in enumerate(given) if not own}

    def _agreeing(
        self, choices: Sequence[list[Layout]], inferred: Mapping[int, Inferred]
    ) -> list[Layout]:
        count = len(self.definition.inputs)
        for layouts in choices:
            if all(layouts[count + number].type == one.type for number, one in inferred.items()):
                return layouts
        types = ", ".join(one.type for one in inferred.values())
        self._doubt(f"InferDataType gives {types}, which the OpDef does not list for these inputs")
        return choices[0]

    def _tile(self, call: Call, inferred: Mapping[int, Inferred]) -> Plan:
        try:
            return self._host.tile(call)
        except HFusionError as error:
            ports = self.definition.outputs
            names = ", ".join(ports[n].name for n, one in inferred.items() if not one.has_shape)
            if not names or error.hint:
                raise
            hint = f"the host infers no shape for {names}; unless it is the first input's, use out="
            raise HFusionError(error.message, error.location, hint) from None

    def _launch(
        self,
        plan: Plan,
        layouts: Sequence[Layout],
        inputs: Sequence[Sequence[Array]],
        outputs: list[list[Array]],
        fresh: set[int],
        profile: bool,
    ) -> Profile | None:
        """`fresh` has the ids of the outputs that start uninitialised."""
        operator = self.definition
        if not 1 <= plan.blocks <= 65535:
            message = (
                f"the tiling function asks for {plan.blocks} blocks, and a launch takes 1 to 65535"
            )
            raise HFusionError(message, hint="it must call SetBlockDim")
        executable = self._executable(layouts, plan.key)
        memory = Memory(fresh)
        arguments = [
            (p.name, memory.place(p, own)) for p, own in zip(operator.inputs, inputs, strict=True)
        ]
        arguments += [
            (port.name, memory.place(port, own, is_output=True))
            for port, own in zip(operator.outputs, outputs, strict=True)
        ]
        computed = [number for number, port in enumerate(operator.outputs) if port.computes_shape]
        shapes = np.zeros((len(computed), _SHAPE_WORDS), np.uint64)
        arguments += [("shapes", Region.of("the outputs' shapes", shapes))] * bool(computed)
        arguments += [("workspace", workspace(plan)), ("tiling", Region.of("tiling", plan.data))]
        report = launch(
            executable,
            plan.blocks,
            arguments,
            strict=self._strict,
            profile=profile,
            auto_sync=self._auto_sync,
        )
        for name in memory.changed_inputs():
            self._doubt(
                f"the kernel has changed its input '{name}', which is not among its outputs"
            )
        memory.copy_back()
        for number, (rank, *sizes) in zip(computed, shapes.tolist(), strict=True):
            shape, (array,) = sizes[: rank & 0xFF], outputs[number]
            if prod(shape) > array.size:
                name = operator.outputs[number].name
                raise HFusionError(
                    f"the kernel gives '{name}' the shape {shape}, which does not fit"
                )
            outputs[number] = [array.reshape(-1)[: prod(shape)].reshape(shape)]
        return report

    def _doubt(self, message: str) -> None:
        if self._strict:
            raise HFusionError(message)
        warn_at(None, message)

    def _executable(self, layouts: Sequence[Layout], key: int) -> Executable:
        operator, variant = self.definition, (key, *layouts)
        if variant in self._built and self._built[variant].exists:
            return self._built[variant]
        defines: dict[str, object] = {"TILING_KEY_VAR": f"{key}UL"}
        for port, layout in zip([*operator.inputs, *operator.outputs], layouts, strict=True):
            name = port.name.upper() + "_REF" * (f"DTYPE_{port.name.upper()}" in defines)
            defines[f"DTYPE_{name}"] = dtypes.in_cpp(layout.type)
            defines[f"ORIG_DTYPE_{name}"] = layout.type
            if f"FORMAT_{name}" not in dtypes.NUMBERS:
                defines[f"FORMAT_{name}"] = layout.format
        builder = replace(self._builder, defines={**defines, **self._builder.defines})
        (text,) = builder.preprocess(self._file)
        text = self._host.structs.declared_in(text, operator.name, key)
        text, arguments = tiling.for_key(text, key)
        if tiling.lacks_struct(text):
            hint = "name it with REGISTER_TILING_DEFAULT, or the host's REGISTER_TILING_DATA_CLASS"
            raise HFusionError("GET_TILING_DATA has no struct to fill", hint=hint)
        self._built[variant] = builder.link([self._with_main(text, arguments)])
        return self._built[variant]

    def _with_main(self, text: str, arguments: str) -> str:
        kernels = list(source.kernels_in(text))
        wanted = self.definition.entry, self.definition.name, self._file.stem
        named = [kernel for one in wanted for kernel in kernels if same_name(kernel.name, one)]
        if not named and len(kernels) != 1:
            raise HFusionError(f"{self._file} has no __global__ function named {self._file.stem}")
        kernel = min(named or kernels, key=lambda one: one.is_template != bool(arguments))
        if kernel.is_template and not arguments:
            raise HFusionError(f"{kernel.name} is a template, and has no ASCENDC_TPL_ARGS_DECL")
        # A plain kernel may share its name with a template.
        is_overloaded = sum(one.name == kernel.name for one in kernels) > 1
        cast = f"(void (*)({', '.join(['uint8_t*'] * len(kernel.parameters))}))" * is_overloaded
        return source.with_main(text, kernel.name + arguments * kernel.is_template, cast)


def _tensors(
    ports: Sequence[Port], arrays: Sequence[Sequence[Array]], layouts: Sequence[Layout]
) -> list[list[Tensor]]:
    return [
        [Tensor(*layout, one.shape, dense(one) if port.is_read else None) for one in own]
        for port, own, layout in zip(ports, arrays, layouts, strict=False)
    ]
