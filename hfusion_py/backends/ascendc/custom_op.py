"""Prints the wrapper that makes a program a CANN custom operator."""

import json
from collections.abc import Callable
from typing import NamedTuple

from hfusion_py.backends.ascendc.program import Kind, Port, Program
from hfusion_py.backends.ascendc.text import Lines

_TYPES = {
    "i1": "bool",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float",
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class _Attribute(NamedTuple):
    kind: str
    c_type: str


def _attribute(port: Port) -> _Attribute:
    if port.element.is_float:
        return _Attribute("float", "float")
    return _Attribute("bool", "bool") if port.element.is_bool else _Attribute("int", "int64_t")


def _data_type(port: Port) -> str:
    return "ge::DT_" + _TYPES[port.declared].upper().replace("BFLOAT", "BF")


def _inputs(program: Program) -> list[Port]:
    return [port for port in program.addresses if port.kind is not Kind.OUTPUT]


def _outputs(program: Program) -> list[Port]:
    """An output with the name of an input is that input, updated in place."""
    return [*program.of_kind(Kind.OUTPUT), *program.of_kind(Kind.IN_PLACE)]


def _attributes(program: Program) -> list[Port]:
    return [port for port in program.arguments if port.kind is Kind.SCALAR]


def print_description(program: Program) -> str:
    """The input of `msopgen`."""

    def described(ports: list[Port]) -> list[dict[str, object]]:
        usual = {"param_type": "required", "format": ["ND"]}
        return [{"name": p.name, **usual, "type": [_TYPES[p.declared]]} for p in ports]

    description: dict[str, object] = {
        "op": program.op_type,
        "input_desc": described(_inputs(program)),
        "output_desc": described(_outputs(program)),
    }
    if attributes := _attributes(program):
        description["attr"] = [
            {"name": port.name, "param_type": "required", "type": _attribute(port).kind}
            for port in attributes
        ]
    return json.dumps([description], indent=4) + "\n"


def print_operator(program: Program) -> str:
    out = Lines()
    out.add(f'#include "{program.stem}_plan.h"', '#include "register/op_def_registry.h"')
    out.add('#include "tiling/platform/platform_ascendc.h"', "", "#include <cstdio>", "")
    out.add(f"namespace {program.namespace} {{")
    for part in _plan_from_context, _tiling, _infer_shape, _infer_type:
        out.add("")
        part(program, out)
    out.add("", f"}}  // namespace {program.namespace}", "", "namespace ops {", "")
    _definition(program, out)
    out.add("", f"OP_ADD({program.op_type});", "", "}  // namespace ops")
    return str(out)


def _plan_from_context(program: Program, out: Lines) -> None:
    out.add("inline const gert::Shape& SizesOf(const gert::Shape* shape) { return *shape; }")
    storage = "const gert::StorageShape* shape"
    out.add(f"inline const gert::Shape& SizesOf({storage}) {{ return shape->GetOriginShape(); }}")
    out.add("", "template <typename Context>")
    head = f"static bool TryPlanning(Context* context, int64_t cores, {program.name}Plan& plan)"
    with out.block(head, own_line=True):
        for number, port in enumerate(_inputs(program)):
            name, rank = port.name, len(port.shape)
            out.add(f"const gert::Shape& {name}Sizes = SizesOf(context->GetInputShape({number}));")
            # CANN gives a tensor of rank 0 either no size or the one size 1.
            fault = f"GetDimNum() != {rank}" if rank else "GetShapeSize() != 1"
            with out.block(f"if ({name}Sizes.{fault})"):
                out.add(
                    f'std::fputs("{program.op_type}: {name} must have rank {rank}\\n", stderr);'
                )
                out.add("return false;")
            if port.kind is not Kind.CONSTANT:
                sizes = ", ".join(f"{name}Sizes.GetDim({axis})" for axis in range(rank)) or "0"
                out.add(f"const int64_t {name}Shape[] = {{{sizes}}};")
        for number, port in enumerate(_attributes(program)):
            given = (
                f"context->GetAttrs()->template GetAttrPointer<{_attribute(port).c_type}>({number})"
            )
            out.add(f"const auto {port.name}Value = static_cast<{port.scalar_type}>(*{given});")
        out.add(f"const char* fault = {program.planning_call('cores')};")
        with out.block("if (fault != nullptr)"):
            out.add(f'std::fprintf(stderr, "{program.op_type}: %s\\n", fault);')
        out.add("return fault == nullptr;")


def _plan_or_fail(program: Program, out: Lines, cores: str) -> None:
    out.add(f"{program.name}Plan plan;")
    with out.block(f"if (!TryPlanning(context, {cores}, plan))"):
        out.add("return ge::GRAPH_FAILED;")


def _tiling(program: Program, out: Lines) -> None:
    with out.block("static ge::graphStatus Tiling(gert::TilingContext* context)", own_line=True):
        out.add("const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());")
        # Cores that cannot wait for each other leave kernels that follow each other to one.
        is_alone = program.has_phases and not program.has_vector_cores
        _plan_or_fail(program, out, "1" if is_alone else "platform.GetCoreNumAiv()")
        out.add(f"*context->GetTilingData<{program.op_type}Data>() = plan.tiling;")
        out.add("int64_t cores = 1;  // An operator always launches, if only to find no tile.")
        for launch in program.launches:
            out.add(f"cores = Larger(cores, plan.tiling.{launch.field}.grid.cores);")
        out.add("context->SetBlockDim(static_cast<uint32_t>(cores));")
        size = "0"
        if program.has_phases:
            out.add("context->SetScheduleMode(1);  // SyncAll needs the cores to start together.")
            size = "platform.GetLibApiWorkSpaceSize() + plan.tiling.workspaceBytes"
        out.add(f"context->GetWorkspaceSizes(1)[0] = {size};", "return ge::GRAPH_SUCCESS;")


def _infer_shape(program: Program, out: Lines) -> None:
    inputs = _inputs(program)

    def set_shapes(size: Callable[[Port, int], str]) -> None:
        for number, port in enumerate(_outputs(program)):
            sizes = ", ".join(size(port, axis) for axis in range(len(port.shape)))
            shape = f"gert::Shape({{{sizes}}})" if sizes else "gert::Shape()"
            if port.kind is Kind.IN_PLACE:
                shape = f"*context->GetInputShape({inputs.index(port)})"
            out.add(f"*context->GetOutputShape({number}) = {shape};")
        out.add("return ge::GRAPH_SUCCESS;")

    head = "static ge::graphStatus InferShape(gert::InferShapeContext* context)"
    with out.block(head, own_line=True):
        out.add("bool isKnown = true;  // While a graph is being built, a size may be negative.")
        with out.block(f"for (size_t input = 0; input < {len(inputs)}; ++input)"):
            out.add("const gert::Shape* shape = context->GetInputShape(input);")
            with out.block("for (size_t axis = 0; axis < shape->GetDimNum(); ++axis)"):
                out.add("isKnown = isKnown && shape->GetDim(axis) >= 0;")
        with out.block("if (!isKnown)"):
            set_shapes(lambda port, axis: str(-1 if (size := port.shape[axis]) is None else size))
        _plan_or_fail(program, out, "1")
        set_shapes(lambda port, axis: f"plan.{port.name}Shape[{axis}]")


def _infer_type(program: Program, out: Lines) -> None:
    head = "static ge::graphStatus InferDataType(gert::InferDataTypeContext* context)"
    with out.block(head, own_line=True):
        for number, port in enumerate(_outputs(program)):
            out.add(f"context->SetOutputDataType({number}, {_data_type(port)});")
        out.add("return ge::GRAPH_SUCCESS;")


def _definition(program: Program, out: Lines) -> None:
    name = program.op_type
    with out.block(f"class {name} : public OpDef", "};"):
        out.label("public:")
        with out.block(f"explicit {name}(const char* name) : OpDef(name)", own_line=True):
            for side, ports in ("Input", _inputs(program)), ("Output", _outputs(program)):
                for port in ports:
                    layout = f"DataType({{{_data_type(port)}}}).Format({{ge::FORMAT_ND}})"
                    if port.strides or side == "Input":
                        layout += ".IgnoreContiguous()" if port.strides else ".AutoContiguous()"
                    out.add(f'this->{side}("{port.name}").ParamType(REQUIRED).{layout};')
            for port in _attributes(program):
                kind = _attribute(port).kind.title()
                out.add(f'this->Attr("{port.name}").AttrType(REQUIRED).{kind}();')
            out.add(f"this->SetInferShape({program.namespace}::InferShape);")
            out.add(f"this->SetInferDataType({program.namespace}::InferDataType);")
            out.add(
                f'this->AICore().SetTiling({program.namespace}::Tiling).AddConfig("{program.target.name}");'
            )
