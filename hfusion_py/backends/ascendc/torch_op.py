"""Prints the wrapper that launches an operator's kernels from torch_npu.

torch's headers need C++20, which CANN's compiler may not take. So the wrapper is an ordinary .cpp
file, and reaches the device through two plain functions that an .asc file defines.
"""

import math
from typing import Any

from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.interface import Slot
from hfusion_py.backends.ascendc.launches import address_parameters
from hfusion_py.backends.ascendc.signature import REQUIRED
from hfusion_py.backends.ascendc.text import Lines, c_string

_C_TYPES = {
    "Tensor": "at::Tensor",
    "float": "double",
    "int": "int64_t",
    "bool": "bool",
    "str": "std::string",
}
_COUNT_CORES = "int64_t CountVectorCores()"


def schema(op: Definition) -> str:
    arguments, may_default = list[str](), True
    for number, slot in reversed(list(enumerate(op.parameters))):
        default = _default(slot.default, slot.kind)
        # torch takes no positional parameter without a default after one that has it.
        may_default = may_default and (default is not None or slot.keyword_only)
        type = _schema_type(slot, f"(a{number}!)" * slot.is_written)
        arguments.append(f"{type} {slot.label}" + f"={default}" * bool(may_default and default))
        if slot.keyword_only and not (number and op.parameters[number - 1].keyword_only):
            arguments.append("*")
    results = list(map(_schema_type, op.results))
    returned = results[0] if len(results) == 1 else f"({', '.join(results)})"
    return f"{op.function}({', '.join(reversed(arguments))}) -> {returned}"


def _schema_type(slot: Slot, alias: str = "") -> str:
    return slot.kind + alias + "[]" * slot.is_list + "?" * slot.is_optional


def _default(value: Any, kind: str) -> str | None:
    """None if there is none, or if a schema cannot spell it."""
    if isinstance(value, list | tuple):
        items = [_default(item, kind) for item in value]
        return None if None in items else f"[{', '.join(map(str, items))}]"
    if isinstance(value, str):
        return c_string(value) if value.isascii() else None
    if value is REQUIRED or value is None:
        return "None" if value is None else None
    number = {"float": float, "int": int, "bool": bool}[kind](value)
    return repr(number) if math.isfinite(number) else None


def _start_signature(op: Definition) -> str:
    parameters = [f"const {op.op_type}Data& tiling", "int64_t tilingKey", "void* stream"]
    parameters += [*address_parameters(op), "uint8_t* workspace"]
    return f"void StartOnDevice({', '.join(parameters)})"


def print_device_header(op: Definition) -> str:
    out = Lines()
    out.add("#pragma once", "", f'#include "../op_kernel/{op.stem}_tiling.h"', "")
    out.add("#pragma GCC visibility push(default)", f"namespace {op.namespace} {{", "")
    out.add(f"{_COUNT_CORES};", f"{_start_signature(op)};")
    out.add("", f"}}  // namespace {op.namespace}", "#pragma GCC visibility pop")
    return str(out)


def print_device_source(op: Definition) -> str:
    out, stem = Lines(), op.stem
    out.add(f'#include "{stem}_device.h"', "", '#include "tiling/platform/platform_ascendc.h"', "")
    out.add(f'#include "{stem}_launch.h"', "", f"namespace {op.namespace} {{", "")
    with out.block(_COUNT_CORES, own_line=True):
        out.add("return platform_ascendc::PlatformAscendCManager::GetInstance()->GetCoreNumAiv();")
    out.add("")
    addresses = "".join(f"{slot.name}Addr, " for slot in (*op.inputs, *op.outputs))
    with out.block(_start_signature(op), own_line=True):
        out.add(f"Launch{op.name}(tiling, tilingKey, stream, {addresses}workspace);")
    out.add("", f"}}  // namespace {op.namespace}")
    return str(out)


def _value_type(slot: Slot) -> str:
    return f"std::vector<{_C_TYPES[slot.kind]}>" if slot.is_list else _C_TYPES[slot.kind]


def _parameter(slot: Slot) -> str:
    if slot.is_optional:
        return f"const std::optional<{_value_type(slot)}>& {slot.name}Optional"
    type = f"at::ArrayRef<{_C_TYPES[slot.kind]}>" if slot.is_list else _C_TYPES[slot.kind]
    is_heavy = type in ("at::Tensor", "std::string")
    return f"const {type}& {slot.name}Given" if is_heavy else f"{type} {slot.name}Given"


def print_torch_op(op: Definition) -> str:
    out, stem = Lines(), op.stem
    out.add('#include "hfusion_torch.h"', "")
    out.add(f'#include "../op_host/{stem}_plan.h"', f'#include "{stem}_device.h"', "")
    out.add(f"namespace {op.namespace} {{", "")
    types = list(map(_value_type, op.results))
    returned = f"std::tuple<{', '.join(types)}>" if len(types) > 1 else "".join(types) or "void"
    parameters = ", ".join(map(_parameter, op.parameters))
    with out.block(f"{returned} TorchOperator({parameters})", own_line=True):
        _plan(op, out)
        with out.block("if (!device.is_meta())"):
            _launch(op, out)
        values = [f"{x.name}Tensor" if x.is_tensor else x.held for x in op.results]
        if values:
            out.add(
                f"return {values[0]};" if len(values) == 1 else f"return {{{', '.join(values)}}};"
            )
    out.add("", f"}}  // namespace {op.namespace}", "")
    with out.block(f"TORCH_LIBRARY({stem}, m)", own_line=True):
        out.add(f"m.def({c_string(schema(op))});")
    # A call with no tensor has no device to dispatch on.
    has_device = not all(slot.is_optional for slot in op.inputs)
    for key in ("PrivateUse1", "Meta") if has_device else ("CompositeExplicitAutograd",):
        out.add("")
        with out.block(f"TORCH_LIBRARY_IMPL({stem}, {key}, m)", own_line=True):
            out.add(f'm.impl("{op.function}", TORCH_FN({op.namespace}::TorchOperator));')
    return str(out)


def _described(slot: Slot) -> str:
    given = f"{slot.name}Given"
    if slot.is_list:
        value = f"ListOf({slot.name}Info)" if slot.is_tensor else f"ListOf({given})"
    else:
        value = {"Tensor": f"Describe({given}, device)", "str": f"{given}.c_str()"}.get(
            slot.kind, given
        )
    is_one_tensor = slot.is_tensor and not slot.is_list
    is_given = f"{given}.defined()" if is_one_tensor else f"{slot.name}Optional.has_value()"
    return f"{{{is_given}, {value}}}" if slot.is_optional else value


def _plan(op: Definition, out: Lines) -> None:
    """Checks the arguments and allocates the results. A call on meta tensors does only this."""
    for slot in op.parameters:
        if slot.is_optional:
            value = f"{slot.name}Optional.value_or({_value_type(slot)}())"
            out.add(f"const auto {slot.name}Given = {value};")
    first = next((x for x in op.inputs if not (x.is_list or x.is_optional)), None)
    listed = ", ".join(f"{slot.name}Given" for slot in op.inputs)
    device = f"{first.name}Given.device()" if first else f"DeviceOf({{{listed}}})"
    out.add(f"const at::Device device = {device};", "const c10::DeviceGuard guard(device);")
    for slot in op.inputs:
        if slot.is_list:
            out.add(f"const auto {slot.name}Info = MapList({slot.name}Given, Describe, device);")
    out.add(f"const {op.name}Call call{{{', '.join(map(_described, op.parameters))}}};")
    out.add("const int64_t cores = device.is_meta() ? 1 : CountVectorCores();")
    out.add(f"{op.name}Plan plan;")
    out.add(f"const char* fault = Plan{op.name}(plan, cores, call);")
    out.add("TORCH_CHECK(fault == nullptr, fault);", "")
    for slot in op.outputs:
        items = f"at::ArrayRef<TensorInfo>({slot.held}.items, {slot.held}.length)"
        made = (
            f"MapList({items}, Allocate, device)"
            if slot.is_list
            else f"Allocate({slot.held}, device)"
        )
        out.add(f"const auto {slot.name}Tensor = {made};")


def _lay_out(op: Definition, slot: Slot, out: Lines) -> str:
    """Copies an input into the layout that the kernels address. A written tensor must have it."""
    given, strides = f"{slot.name}Given", f", plan.{slot.name}Strides" * slot.is_strided
    if slot.is_written or slot.needs_dense:
        why = ", which is written," * slot.is_written
        out.add(f'RequireLayout({given}, "{slot.label}{why}"{strides});')
        others = ", ".join(f"{other.name}Given" for other in op.inputs if other is not slot)
        out.add(*[f"RequireApart({given}, {{{others}}});"] * slot.is_written)
        return given
    copy = f"WithStrides({given}{strides})" if strides else f"Dense({given})"
    out.add(
        f"const auto {slot.name}Tensor = {f'MapList({given}, Dense)' if slot.is_list else copy};"
    )
    return f"{slot.name}Tensor"


def _launch(op: Definition, out: Lines) -> None:
    tensors = {slot: _lay_out(op, slot, out) for slot in op.inputs}
    tensors |= {slot: f"{slot.name}Tensor" for slot in op.outputs}
    out.add(
        "const auto workspace = Allocate({DType::UI8, 1, {plan.tiling.workspaceBytes}}, device);"
    )
    out.add("// `true` first submits what torch_npu has queued, such as the copies above.")
    out.add("void* stream = c10_npu::getCurrentNPUStream().stream(true);")
    addresses = "".join(
        f"MapList({tensor}, AddressOf).data(), " if slot.is_list else f"AddressOf({tensor}), "
        for slot, tensor in tensors.items()
    )
    out.add(f"StartOnDevice(plan.tiling, plan.tilingKey, stream, {addresses}AddressOf(workspace));")
