"""`load_operator`: an operator's host code and kernel, called on numpy arrays as CANN would."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from hfusion_py.errors import HFusionError, did_you_mean, warn_at
from hfusion_py.simulator import dtypes, signature, source, tiling
from hfusion_py.simulator.builder import Builder, Folder
from hfusion_py.simulator.host import Call, Definition, Host, Plan, Port, Presence, Tensor
from hfusion_py.simulator.launch import UNTOUCHED, Region, Role, TensorList, launch
from hfusion_py.simulator.process import Executable
from hfusion_py.simulator.profile import Profile
from hfusion_py.simulator.project import Project, same_name
from hfusion_py.simulator.signature import Layout

Array = NDArray[Any]

_SHAPE_WORDS = 9
"""A kernel that decides an output's shape writes its rank, and up to eight sizes."""
_MOST_BYTES = 1 << 32
"""Of an output or the workspace. A host that asks for more has most likely overflowed."""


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
    host = Host(builder, project.host_files(), project.libraries)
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
        outputs = signature.bind_outputs(operator, out)
        names = [port.name for port in operator.inputs]
        for number, port in enumerate(operator.outputs):
            # An output with the name of an input is that input, updated in place.
            if port.name in names and (own := values[names.index(port.name)]):
                if outputs[number] and list(map(id, outputs[number])) != list(map(id, own)):
                    raise HFusionError(f"'{port.name}' is updated in place, so out= cannot give it")
                outputs[number] = signature.bind_outputs(
                    operator, {port.name: own if port.presence == Presence.DYNAMIC else own[0]}
                )[number]
        choices = signature.choose_layouts(operator, [*values, *outputs])
        inputs = [
            [one if isinstance(one, np.ndarray) else _typed(one, layout) for one in own]
            for own, layout in zip(values, choices[0], strict=False)
        ]
        choices = signature.choose_layouts(operator, [*inputs, *outputs])
        call = Call(operator, _tensors(operator.inputs, inputs, choices[0]), [], attributes)
        layouts, made = (
            self._infer(call, outputs, choices) if not all(outputs) else (choices[0], {})
        )
        outputs = [made.get(number, own) for number, own in enumerate(outputs)]
        call = call._replace(outputs=_tensors(operator.outputs, outputs, layouts[count:]))
        report = None
        sizes = [one.size for own in outputs for one in own]
        if any(sizes) or not sizes or operator.launches_empty:
            fresh = {id(one) for own in made.values() for one in own}
            report = self._launch(self._host.tile(call), layouts, inputs, outputs, fresh, profile)
        results = zip(operator.outputs, outputs, strict=True)
        return [own if p.presence == Presence.DYNAMIC else own[0] for p, own in results], report

    def _infer(
        self, call: Call, given: Sequence[Sequence[Array]], choices: Sequence[list[Layout]]
    ) -> tuple[list[Layout], dict[int, list[Array]]]:
        """Chooses the types, and makes the outputs that are not given."""
        operator, count = self.definition, len(self.definition.inputs)
        shapes = {
            p.name: own[0].shape for p, own in zip(operator.inputs, call.inputs, strict=True) if own
        }
        tensors = _tensors(operator.outputs, given, choices[0][count:])
        for port, own, layout in zip(operator.outputs, tensors, choices[0][count:], strict=True):
            if not own and port.presence == Presence.DYNAMIC:
                hint = f"pass out={{'{port.name}': [...]}}"
                raise HFusionError(f"only the caller knows how many '{port.name}' are", hint=hint)
            shape = shapes.get(port.shape_from, next(iter(shapes.values()), (-1,)))
            own += [] if own else [Tensor(*layout, shape)]
        answers = self._host.infer(call._replace(outputs=tensors))
        inferred = {
            n: answers[sum(map(len, tensors[:n]))] for n, own in enumerate(given) if not own
        }
        agreeing = [
            one
            for one in choices
            if all(one[count + n].type == t for n, (t, _) in inferred.items())
        ]
        if not agreeing:
            types = ", ".join(type for type, _ in inferred.values())
            self._doubt(
                f"InferDataType gives {types}, which the OpDef does not list for these inputs"
            )
        layouts, made = (agreeing or choices)[0], {}
        for number, (_, shape) in inferred.items():
            port, dtype = operator.outputs[number], dtypes.TYPES[layouts[count + number].type].dtype
            if min(shape, default=0) < 0 or prod(shape) * dtype.itemsize > _MOST_BYTES:
                message = f"the host gives '{port.name}' the shape {list(shape)}"
                raise HFusionError(message, hint="pass an array for it, with out=")
            made[number] = [
                np.full(prod(shape) * dtype.itemsize, UNTOUCHED, np.uint8)
                .view(dtype)
                .reshape(shape)
            ]
        return layouts, made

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
        memory = _Memory(fresh)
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
        arguments += [("workspace", _workspace(plan)), ("tiling", Region.of("tiling", plan.data))]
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
        kernels = list(source.kernels_in(text))
        wanted = operator.entry, operator.name, self._file.stem
        named = [k for one in wanted for k in kernels if same_name(k.name, one)]
        if not named and len(kernels) != 1:
            raise HFusionError(f"{self._file} has no __global__ function named {self._file.stem}")
        kernel = (named or kernels)[0]
        text, arguments = tiling.for_key(
            self._host.structs.declared_in(text, operator.name, key), key
        )
        if tiling.lacks_struct(text):
            hint = "name it with REGISTER_TILING_DEFAULT, or the host's REGISTER_TILING_DATA_CLASS"
            raise HFusionError("GET_TILING_DATA has no struct to fill", hint=hint)
        entry = kernel.name + arguments * kernel.is_template
        self._built[variant] = builder.link([source.with_main(text, entry)])
        return self._built[variant]


def _typed(value: Any, layout: Layout) -> Array:
    with np.errstate(over="ignore"):
        return np.array(value, dtypes.TYPES[layout.type].dtype)


def _tensors(
    ports: Sequence[Port], arrays: Sequence[Sequence[Array]], layouts: Sequence[Layout]
) -> list[list[Tensor]]:
    return [
        [Tensor(*layout, one.shape, _dense(one) if port.is_read else None) for one in own]
        for port, own, layout in zip(ports, arrays, layouts, strict=False)
    ]


def _dense(array: Array) -> Array:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return np.asarray(array, dtype, order="C")


def _workspace(plan: Plan) -> Region:
    """A kernel is passed what follows CANN's own part."""
    size = max(plan.workspace_bytes - plan.reserved_bytes, 0)
    if size > _MOST_BYTES:
        raise HFusionError(
            f"the tiling function asks for {plan.workspace_bytes:,} bytes of workspace"
        )
    name = f"workspace, less CANN's own {plan.reserved_bytes >> 20} MiB"
    region = Region.of(name, np.full(size, UNTOUCHED, np.uint8), Role.SCRATCH)
    region.item_bytes = 0
    # Some hosts forget CANN's part. Their kernels get a warning, and the bytes that were meant.
    if plan.workspace_bytes < plan.reserved_bytes:
        region.padding += plan.workspace_bytes
    return region


class _Memory:
    """The global memory of one call. The kernel works on copies of arrays that are not dense."""

    def __init__(self, fresh: set[int]) -> None:
        self._fresh = fresh
        self._placed: dict[int, tuple[Array, Array, Region]] = {}
        self._before: list[tuple[Region, Array]] = []
        self._outputs: list[Array] = []

    def place(self, port: Port, arrays: Sequence[Array], is_output: bool = False) -> object:
        if port.presence != Presence.DYNAMIC:
            return self._region(port, port.name, arrays[0], is_output) if arrays else None
        members = [
            self._region(port, f"{port.name}[{n}]", one, is_output) for n, one in enumerate(arrays)
        ]
        return TensorList(port.name, members, [one.shape for one in arrays]) if arrays else None

    def _region(self, port: Port, name: str, array: Array, is_output: bool) -> Region:
        if is_output and port.initial:
            array[...] = port.initial[0]
        if id(array) not in self._placed:
            dense = _span(name, array) if port.keeps_strides else _dense(array)
            is_fresh = id(array) in self._fresh and not port.initial
            role = Role.IN_OUT if array.flags.writeable else Role.INPUT
            if is_fresh:
                is_whole = port.presence != Presence.OPTIONAL and not port.computes_shape
                role = Role.OUTPUT if is_whole else Role.SCRATCH
            region = Region.of(name, dense, role)
            region.item_bytes = 0
            self._placed[id(array)] = array, dense, region
            self._before += [] if is_output else [(region, region.data.copy())]
        region = self._placed[id(array)][2]
        self._outputs += [region.data] * is_output
        return region

    def changed_inputs(self) -> list[str]:
        return [
            region.name
            for region, before in self._before
            if not np.array_equal(region.data, before)
            and not any(np.may_share_memory(region.data, one) for one in self._outputs)
        ]

    def copy_back(self) -> None:
        before = dict(self._before)
        for array, dense, region in self._placed.values():
            is_changed = region not in before or not np.array_equal(region.data, before[region])
            if is_changed and not np.may_share_memory(array, dense):
                array[...] = dense


def _span(name: str, array: Array) -> Array:
    """All the memory that a view spans, for a kernel that knows its strides."""
    if array.flags.c_contiguous or not array.dtype.isnative:
        return _dense(array)
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        raise HFusionError(f"'{name}' has strides that no tensor of CANN can have")
    last = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True))
    bits = as_strided(
        array.view(f"V{array.itemsize}"), [last // array.itemsize + 1], [array.itemsize]
    )
    return bits.view(array.dtype)
