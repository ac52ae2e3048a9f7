"""Prints the host's side of a CANN custom operator, around the tiling function."""

from contextlib import nullcontext

from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.interface import Slot
from hfusion_py.backends.ascendc.op_def import cann_outputs, data_type, print_op_def
from hfusion_py.backends.ascendc.program import Program
from hfusion_py.backends.ascendc.text import Lines

_FAIL, _SUCCEED = "return ge::GRAPH_FAILED;", "return ge::GRAPH_SUCCESS;"
_GETTERS = {
    "float": "Widened(*attrs->GetFloat({}))",
    "int": "*attrs->GetInt({})",
    "bool": "*attrs->GetBool({})",
    "str": "attrs->GetStr({})",
}


def print_operator(op: Definition) -> str:
    out = Lines()
    out.add('#include "hfusion_context.h"', f'#include "{op.stem}_plan.h"')
    out.add('#include "tiling/platform/platform_ascendc.h"', "", f"namespace {op.namespace} {{")
    for part in _reading, _tiling, _infer_shape, _infer_type:
        out.add("")
        part(op, out)
    out.add("", f"}}  // namespace {op.namespace}", "", "namespace ops {", "")
    print_op_def(op, out)
    out.add("", f"OP_ADD({op.op_type});", "", "}  // namespace ops")
    return str(out)


def _needs_storage(slot: Slot) -> bool:
    return slot.is_list if slot.is_tensor else "storage" in _attribute(slot, 0)


def _declare_call(op: Definition, out: Lines) -> str:
    """Gives the arguments by which a function fills it in."""
    has_storage = any(map(_needs_storage, op.parameters))
    out.add(*["Storage storage;"] * has_storage, f"{op.name}Call call{{}};")
    return "call" + ", storage" * has_storage


def _attribute(slot: Slot, number: int) -> str:
    if slot.kind == "str" or not (slot.is_list or slot.is_optional):
        value = _GETTERS[slot.kind].format(number)
        return f"UnlessBlank({value})" if slot.is_optional else value
    floats = f"ReadFloats(attrs->GetListFloat({number}), storage)"
    listed = floats if slot.kind == "float" else f"ReadInts(attrs->GetListInt({number}))"
    if slot.is_list:
        return f"UnlessEmpty({listed})" if slot.is_optional else listed
    return f"{slot.c_type.replace('Optional', 'FirstOf')}({listed})"


def _read_attributes(op: Definition, out: Lines) -> None:
    if op.attributes:
        out.add("const gert::RuntimeAttrs* attrs = context->GetAttrs();")
        with out.block(f"if (attrs == nullptr || attrs->GetAttrNum() < {len(op.attributes)})"):
            out.add(_FAIL)
    out.add(*(f"call.{x.name} = {_attribute(x, n)};" for n, x in enumerate(op.attributes)))


def _sort_of(op: Definition, slot: Slot) -> str:
    """Which of CANN's getters finds an input. The plain one counts tensors, and not inputs."""
    if slot.is_list or slot.is_optional:
        return "Dynamic" if slot.is_list else "Optional"
    return "Required" * any(other.is_list or other.is_optional for other in op.inputs)


def _reading(op: Definition, out: Lines) -> None:
    out.add("template <typename Context>")
    parameters = f"Context* context, int64_t cores, {op.name}Call& call, {op.name}Plan& plan"
    parameters += ", Storage& storage" * any(map(_needs_storage, op.parameters))
    with out.block(f"static ge::graphStatus ReadAndPlan({parameters})", own_line=True):
        for number, slot in enumerate(op.inputs):
            getter = f"context->Get{_sort_of(op, slot)}Input"
            if slot.is_list:
                out.add(f"{slot.held} = ReadTensors(context, {number}, storage);")
            else:
                out.add(
                    f"{slot.held} = ReadTensor({getter}Shape({number}), {getter}Desc({number}));"
                )
            if slot.is_optional:
                is_given = (
                    f"{slot.held}.length > 0"
                    if slot.is_list
                    else f"{getter}Shape({number}) != nullptr"
                )
                out.add(f"call.{slot.name}.isGiven = {is_given};")
            ranks = {len(x.shape) for one in op.programs for x in one.tensors if x.slot is slot}
            if 0 in ranks and 1 not in ranks and not slot.is_list:
                out.add(f"ReadAsScalar({slot.held});")
        _read_attributes(op, out)
        with out.block(f"if (const char* fault = Plan{op.name}(plan, cores, call))"):
            out.add(f'std::fprintf(stderr, "{op.op_type}: %s\\n", fault);', _FAIL)
        out.add(_SUCCEED)


def _plan_or_fail(op: Definition, out: Lines, cores: str) -> None:
    storage = _declare_call(op, out).removeprefix("call")
    out.add(f"{op.name}Plan plan;")
    with out.block(f"if (ReadAndPlan(context, {cores}, call, plan{storage}) != ge::GRAPH_SUCCESS)"):
        out.add(_FAIL)


def _tiling(op: Definition, out: Lines) -> None:
    waiting = [f"plan.tilingKey == {n}" for n, (one, *_) in enumerate(op.keys) if one.has_phases]
    waits = " || ".join(waiting) if len(waiting) < len(op.keys) else ""
    with out.block("static ge::graphStatus Tiling(gert::TilingContext* context)", own_line=True):
        out.add("const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());")
        with out.block("if (platform.GetCoreNumAiv() == 0)"):
            out.add(_FAIL)
        # Cores that cannot wait for each other leave kernels that follow each other to one.
        is_alone = op.has_phases and not op.has_vector_cores
        _plan_or_fail(op, out, "1" if is_alone and not waits else "platform.GetCoreNumAiv()")
        if is_alone and waits:
            with out.block(f"if ({waits})"):
                out.add(f"Plan{op.name}(plan, 1, call);  // Cores cannot wait for each other.")
        out.add(f"auto* tiling = context->GetTilingData<{op.op_type}Data>();")
        out.add("size_t* workspace = context->GetWorkspaceSizes(1);")
        with out.block("if (tiling == nullptr || workspace == nullptr)"):
            out.add(_FAIL)
        out.add(
            "*tiling = plan.tiling;",
            *["context->SetTilingKey(plan.tilingKey);"] * (len(op.keys) > 1),
        )
        out.add("int64_t cores = 1;  // An operator always launches, if only to find no tile.")
        out.add(
            *(f"cores = Larger(cores, tiling->{field}.grid.cores);" for field in op.launch_fields)
        )
        out.add("context->SetBlockDim(static_cast<uint32_t>(cores));")
        lines = ["workspace[0] = platform.GetLibApiWorkSpaceSize() + tiling->workspaceBytes;"]
        lines += ["context->SetScheduleMode(1);  // SyncAll needs the cores to start together."]
        out.add(*(lines if waiting and not waits else ["workspace[0] = 0;"]))
        if waits:
            with out.block(f"if ({waits})"):
                out.add(*lines)
        out.add(_SUCCEED)


def _infer_shape(op: Definition, out: Lines) -> None:
    outputs = cann_outputs(op)
    is_counted = any(slot.is_list or slot.is_optional for slot in outputs)
    head = "static ge::graphStatus InferShape(gert::InferShapeContext* context)"
    with out.block(head, own_line=True):
        with out.block("if (!AreSizesKnown(context))"):
            # Where a list or an absent tensor shifts the outputs, all are given any rank.
            shapes = [] if is_counted else [_partial_shape(op, slot) for slot in outputs]
            out.add(f"return WritePartialShapes(context, {{{', '.join(shapes)}}});")
        _plan_or_fail(op, out, "1")
        if not is_counted:
            listed = ", ".join(slot.held for slot in outputs)
            out.add(f"return WriteShapes(context, {{{listed}}});")
            return
        out.add("std::vector<TensorInfo> outputs;")
        for slot in outputs:
            if slot.is_list:
                items = f"{slot.held}.items"
                out.add(f"outputs.insert(outputs.end(), {items}, {items} + {slot.held}.length);")
            else:
                is_given = f"if (call.{slot.name}.isGiven)"
                with out.block(is_given) if slot.is_optional else nullcontext():
                    out.add(f"outputs.push_back({slot.held});")
        out.add("return WriteShapes(context, outputs);")


def _partial_shape(op: Definition, slot: Slot) -> str:
    """The rank and the sizes that all variants agree on."""
    shapes = [
        x.shape for one in op.programs for x in (*one.tensors, *one.results) if x.slot is slot
    ]
    if len(set(map(len, shapes))) > 1:
        return "gert::Shape({-2})"
    sizes = (
        x[0] if len(set(x)) == 1 and x[0] is not None else -1 for x in zip(*shapes, strict=True)
    )
    return (
        f"gert::Shape({{{listed}}})" if (listed := ", ".join(map(str, sizes))) else "gert::Shape()"
    )


def _input_type(op: Definition, slot: Slot) -> str:
    number = op.inputs.index(slot)
    return f"context->Get{_sort_of(op, slot)}InputDataType({number}{', 0' * slot.is_list})"


def _infer_type(op: Definition, out: Lines) -> None:
    outputs = cann_outputs(op)
    is_counted = any(slot.is_list or slot.is_optional for slot in outputs)
    setter = (
        "SetOutputTypes(context, {}, {});" if is_counted else "context->SetOutputDataType({}, {});"
    )
    rules = [op.dtype_rule(slot) if slot.is_result else slot for slot in outputs]

    def settings(program: Program) -> tuple[str, ...]:
        return tuple(
            setter.format(number, data_type(dtypes[0]))
            for number, (slot, rule) in enumerate(zip(outputs, rules, strict=True))
            if rule is None and (dtypes := op.dtypes_of(program, slot))
        )

    def tests(program: Program, with_attributes: bool) -> tuple[str, ...]:
        types = (op.dtypes_of(program, slot) for slot in op.inputs)
        wanted = (data_type(own[0]) if own else "ge::DT_UNDEFINED" for own in types)
        equal = (
            f"{_input_type(op, x)} == {type}" for x, type in zip(op.inputs, wanted, strict=True)
        )
        tensors = [f"call.{slot.name}{end}" for slot in op.inputs for end in ".,)["]
        others = (x for x in program.conditions if not any(name in x for name in tensors))
        return *equal, *(others if with_attributes else ())

    head = "static ge::graphStatus InferDataType(gert::InferDataTypeContext* context)"
    with out.block(head, own_line=True):
        for number, rule in enumerate(rules):
            if rule:
                type = data_type(rule) if isinstance(rule, str) else _input_type(op, rule)
                out.add(setter.format(number, type))
        if None not in rules:
            out.add(_SUCCEED)
            return
        cases = {(tests(one, False), settings(one)) for one in op.programs}
        if with_attributes := len(dict(cases)) < len(cases) and bool(op.attributes):
            _declare_call(op, out)
            _read_attributes(op, out)
        for own, body in dict.fromkeys(
            (tests(x, with_attributes), settings(x)) for x in op.programs
        ):
            with out.block(f"if ({' && '.join(own) or 'true'})"):
                out.add(*body, _SUCCEED)
        out.add(_FAIL)
