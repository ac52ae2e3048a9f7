"""Prints the wrapper that launches a program's kernels as one torch_npu operator.

torch's headers need C++20, which CANN's compiler may not take. So the wrapper is an ordinary .cpp
file, and reaches the device through two plain functions that an .asc file defines.
"""

from hfusion_py.backends.ascendc.program import Kind, Port, Program
from hfusion_py.backends.ascendc.text import Lines

_DTYPES = {
    "i1": "at::kBool",
    "i8": "at::kChar",
    "i16": "at::kShort",
    "i32": "at::kInt",
    "i64": "at::kLong",
    "f16": "at::kHalf",
    "bf16": "at::kBFloat16",
    "f32": "at::kFloat",
    "ui8": "at::kByte",
    **{f"ui{bits}": f"at::kUInt{bits}" for bits in (16, 32, 64)},
}
_C_TYPES = {"Tensor": "at::Tensor", "float": "double", "int": "int64_t", "bool": "bool"}


def _schema_type(port: Port) -> str:
    if port.kind is not Kind.SCALAR:
        return "Tensor"
    return "float" if port.element.is_float else "bool" if port.element.is_bool else "int"


def _returned(program: Program) -> list[Port]:
    """The operator's results. A returned memref argument is none: the caller already has it."""
    ports = dict.fromkeys(program.results)
    return [port for port in ports if port.kind in (Kind.OUTPUT, Kind.SCALAR)]


def schema(program: Program) -> str:
    arguments = [
        f"{_schema_type(port)}{f'(a{number}!)' * (port.kind is Kind.IN_PLACE)} {port.name}"
        for number, port in enumerate(program.arguments)
    ]
    results = [_schema_type(port) for port in _returned(program)]
    returned = results[0] if len(results) == 1 else f"({', '.join(results)})"
    return f"run({', '.join(arguments)}) -> {returned}"


_COUNT_CORES = "int64_t CountVectorCores()"


def _start_signature(program: Program) -> str:
    pointers = [f"uint8_t* {port.name}Addr" for port in program.addresses]
    parameters = [f"const {program.op_type}Data& tiling", "void* stream", *pointers]
    return f"void StartOnDevice({', '.join(parameters)}, uint8_t* workspace)"


def print_device_header(program: Program) -> str:
    out = Lines()
    out.add("#pragma once", "", f'#include "../op_kernel/{program.stem}_tiling.h"', "")
    out.add("#pragma GCC visibility push(default)", f"namespace {program.namespace} {{", "")
    out.add(f"{_COUNT_CORES};", f"{_start_signature(program)};")
    out.add("", f"}}  // namespace {program.namespace}", "#pragma GCC visibility pop")
    return str(out)


def print_device_source(program: Program) -> str:
    out, stem = Lines(), program.stem
    out.add(f'#include "{stem}_device.h"', "", '#include "tiling/platform/platform_ascendc.h"', "")
    out.add(f'#include "{stem}_launch.h"', "", f"namespace {program.namespace} {{", "")
    with out.block(_COUNT_CORES, own_line=True):
        out.add("return platform_ascendc::PlatformAscendCManager::GetInstance()->GetCoreNumAiv();")
    out.add("")
    addresses = [f"{port.name}Addr" for port in program.addresses]
    with out.block(_start_signature(program), own_line=True):
        out.add(f"Launch{program.name}({', '.join(['tiling', 'stream', *addresses])}, workspace);")
    out.add("", f"}}  // namespace {program.namespace}")
    return str(out)


def print_torch_op(program: Program) -> str:
    out, stem = Lines(), program.stem
    tensors = [port for port in program.arguments if port.kind is not Kind.SCALAR]
    out.add('#include "hfusion_torch.h"', "")
    out.add(f'#include "../op_host/{stem}_plan.h"', f'#include "{stem}_device.h"', "")
    out.add(f"namespace {program.namespace} {{", "")
    parameters = [
        f"const at::Tensor& {p.name}Given"
        if p in tensors
        else f"{_C_TYPES[_schema_type(p)]} {p.name}Given"
        for p in program.arguments
    ]
    types = [_C_TYPES[_schema_type(port)] for port in _returned(program)]
    returned = f"std::tuple<{', '.join(types)}>" if len(types) > 1 else "".join(types) or "void"
    with out.block(f"{returned} TorchOperator({', '.join(parameters)})", own_line=True):
        _plan(program, tensors, out)
        with out.block("if (!device.is_meta())"):
            for port in tensors:
                _lay_out(port, tensors, out)
            _launch(program, out)
        values = [
            f"plan.{port.name}Value" if port.kind is Kind.SCALAR else f"{port.name}Tensor"
            for port in _returned(program)
        ]
        if values:
            out.add(
                f"return {values[0]};" if len(values) == 1 else f"return {{{', '.join(values)}}};"
            )
    out.add("", f"}}  // namespace {program.namespace}", "")
    out.add(f'TORCH_LIBRARY({stem}, m) {{ m.def("{schema(program)}"); }}')
    # With no tensor among the arguments, there is no device to dispatch on.
    for key in ("PrivateUse1", "Meta") if tensors else ("CompositeExplicitAutograd",):
        with out.block(f"TORCH_LIBRARY_IMPL({stem}, {key}, m)", own_line=True):
            out.add(f'm.impl("run", TORCH_FN({program.namespace}::TorchOperator));')
    return str(out)


def _plan(program: Program, tensors: list[Port], out: Lines) -> None:
    """Checks the arguments and allocates the results. A call on meta tensors does only this."""
    owner = f"{tensors[0].name}Given" if tensors else "c10_npu::getCurrentNPUStream()"
    out.add(f"const at::Device device = {owner}.device();", "const c10::DeviceGuard guard(device);")
    for port in program.arguments:
        name, given = port.name, f"{port.name}Given"
        if port.kind is Kind.SCALAR:
            out.add(f"const auto {name}Value = static_cast<{port.scalar_type}>({given});")
            continue
        rank, dtype = len(port.shape), _DTYPES[port.declared]
        out.add(f'TORCH_CHECK({given}.device() == device, "{name} is on another device");')
        wanted = f"{given}.scalar_type() == {dtype} && {given}.dim() == {rank}"
        out.add(f'TORCH_CHECK({wanted}, "{name} must be {port.declared}, of rank {rank}");')
        sizes = (f"{given}.sym_size({axis}).guard_int(__FILE__, __LINE__)" for axis in range(rank))
        out.add(f"const int64_t {name}Shape[] = {{{', '.join(sizes) or '0'}}};")
    out.add("", "const int64_t cores = device.is_meta() ? 1 : CountVectorCores();")
    out.add(f"{program.name}Plan plan;", f"const char* fault = {program.planning_call('cores')};")
    out.add("TORCH_CHECK(fault == nullptr, fault);", "")
    out.add("const at::TensorOptions options = at::TensorOptions().device(device);")
    for port in program.of_kind(Kind.OUTPUT):
        shape = ", ".join(f"plan.{port.name}Shape[{axis}]" for axis in range(len(port.shape)))
        typed = f"options.dtype({_DTYPES[port.declared]})"
        out.add(f"const at::Tensor {port.name}Tensor = at::empty({{{shape}}}, {typed});")


def _lay_out(port: Port, tensors: list[Port], out: Lines) -> None:
    """Copies an input into the layout that the kernels address. A written tensor must have it."""
    name, given, rank = port.name, f"{port.name}Given", len(port.shape)
    if port.strides:
        out.add(f"const int64_t {name}Strides[] = {{{', '.join(port.strides)}}};")
    strides = f"at::IntArrayRef({name}Strides, {rank})"
    if port.kind is not Kind.IN_PLACE:
        plain = f"WithoutBlocking({given})"
        laid_out = f"WithStrides({plain}, {strides})" if port.strides else f"{plain}.contiguous()"
        out.add(f"const at::Tensor {name}Tensor = {laid_out};")
        return
    fits = f"HasStrides({given}, {strides})" if port.strides else f"{given}.is_contiguous()"
    layout = "have the strides of its type" if port.strides else "be dense"
    blocked = f"{name} is written, so must not be in a blocked NPU format such as FRACTAL_NZ"
    out.add(f'TORCH_CHECK(!IsBlocked({given}), "{blocked}");')
    out.add(f'TORCH_CHECK({fits}, "{name} is written, so must {layout}");')
    others = (other.name for other in tensors if other is not port)
    out.add(*(f"at::assert_no_overlap({given}, {other}Given);" for other in others))
    out.add(f"const at::Tensor {name}Tensor = {given};")


def _launch(program: Program, out: Lines) -> None:
    for port in program.of_kind(Kind.CONSTANT):
        data = f"const_cast<uint{8 * port.element.bytes}_t*>({port.name}Bits)"
        sizes, dtype = ", ".join(map(str, port.shape)), _DTYPES[port.declared]
        copied = f"at::from_blob({data}, {{{sizes}}}, {dtype}).to(device)"
        out.add(f"const at::Tensor {port.name}Tensor = {copied};")
    bytes = "at::empty({plan.tiling.workspaceBytes}, options.dtype(at::kByte))"
    out.add(f"const at::Tensor workspace = {bytes};")
    out.add("// `true` first submits what torch_npu has queued, such as the copies above.")
    out.add("void* stream = c10_npu::getCurrentNPUStream().stream(true);")
    tensors = [*(f"{port.name}Tensor" for port in program.addresses), "workspace"]
    addresses = [f"static_cast<uint8_t*>({tensor}.data_ptr())" for tensor in tensors]
    out.add(f"StartOnDevice({', '.join(['plan.tiling', 'stream', *addresses])});")
