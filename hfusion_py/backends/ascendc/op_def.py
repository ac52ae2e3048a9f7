"""Prints how CANN sees the signature: the `OpDef`, and the same as the input of `msopgen`."""

import json
from typing import Any

from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.expressions import literal
from hfusion_py.backends.ascendc.interface import DTYPES, Slot
from hfusion_py.backends.ascendc.launches import in_place
from hfusion_py.backends.ascendc.signature import REQUIRED
from hfusion_py.backends.ascendc.text import Lines, camel


def data_type(declared: str) -> str:
    return "ge::DT_" + _json_type(declared).upper().replace("BFLOAT", "BF")


def _json_type(declared: str) -> str:
    return DTYPES[declared].replace("float32", "float")


def cann_outputs(op: Definition) -> list[Slot]:
    return [*op.outputs, *in_place(op)]


def _dtype_lists(op: Definition) -> dict[Slot, list[str]]:
    """Position n of every list is one combination. An absent tensor needs a dtype too."""
    slots = [*op.inputs, *op.outputs]
    partial = [[next(iter(op.dtypes_of(one, slot)), "") for slot in slots] for one in op.programs]
    known = (next(filter(None, column), "f32") for column in zip(*partial, strict=True))
    usual, rows = list(known), list[list[str]]()
    for row in sorted(partial, key=lambda row: row.count("")):
        if not any(all(x in ("", y) for x, y in zip(row, other, strict=True)) for other in rows):
            rows.append([own or other for own, other in zip(row, usual, strict=True)])
    return {slot: [row[n] for row in rows] for n, slot in enumerate(slots)}


def _parameter_type(slot: Slot) -> str:
    return "dynamic" if slot.is_list else "optional" if slot.is_optional else "required"


def _attribute_type(slot: Slot) -> str:
    """CANN has no None, so a number that may be None is a list of at most one."""
    if slot.kind == "str":
        return "string"
    is_list = slot.is_list or slot.is_optional
    return f"list_{slot.kind.replace('bool', 'int')}" if is_list else slot.kind


def as_attribute(slot: Slot, value: Any) -> Any:
    """The value as the custom operator takes it."""
    if (type := _attribute_type(slot)) == "string":
        return value or ""
    listed = [] if value is None else value if slot.is_list else [value]
    kind = {"float": float, "int": int, "bool": bool}[type.removeprefix("list_")]
    return list(map(kind, listed)) if type.startswith("list") else kind(value)


def _default(slot: Slot) -> Any:
    """CANN's generator copies a default into C++ as text, which cannot spell an infinity."""
    value = REQUIRED if slot.default is REQUIRED else as_attribute(slot, slot.default)
    items = value if isinstance(value, list) else [value]
    return value if all(abs(x) < 3.4e38 for x in items if isinstance(x, float)) else REQUIRED


def print_description(op: Definition) -> str:
    dtypes = _dtype_lists(op)

    def tensor(slot: Slot) -> dict[str, object]:
        types = list(map(_json_type, dtypes[slot]))
        usage = {"name": slot.cann_name, "param_type": _parameter_type(slot)}
        return {**usage, "format": ["ND"] * len(types), "type": types}

    def attribute(slot: Slot) -> dict[str, object]:
        usage = {"name": slot.cann_name, "param_type": "required", "type": _attribute_type(slot)}
        optional = {"param_type": "optional", "default_value": _default(slot)}
        return {**usage, **(optional if _default(slot) is not REQUIRED else {})}

    description: dict[str, object] = {
        "op": op.op_type,
        "input_desc": list(map(tensor, op.inputs)),
        "output_desc": list(map(tensor, cann_outputs(op))),
    }
    if op.attributes:
        description["attr"] = list(map(attribute, op.attributes))
    return json.dumps([description], indent=4) + "\n"


def print_op_def(op: Definition, out: Lines) -> None:
    with out.block(f"class {op.op_type} : public OpDef", "};"):
        out.label("public:")
        with out.block(f"explicit {op.op_type}(const char* name) : OpDef(name)", own_line=True):
            _tensors(op, out)
            for slot in op.attributes:
                default, kind = _default(slot), camel(_attribute_type(slot).split("_"))
                usage = "REQUIRED" if default is REQUIRED else "OPTIONAL"
                out.add(
                    f'this->Attr("{slot.cann_name}").AttrType({usage}).{kind}({_value(default)});'
                )
            out.add(f"this->SetInferShape({op.namespace}::InferShape);")
            out.add(f"this->SetInferDataType({op.namespace}::InferDataType);")
            out.add(
                f'this->AICore().SetTiling({op.namespace}::Tiling).AddConfig("{op.target.name}");'
            )


def _tensors(op: Definition, out: Lines) -> None:
    dtypes = _dtype_lists(op)
    for side, slots in ("Input", op.inputs), ("Output", cann_outputs(op)):
        for slot in slots:
            formats = ", ".join(["ge::FORMAT_ND"] * len(dtypes[slot]))
            calls = [
                f".ParamType({_parameter_type(slot).upper()})",
                f".DataType({{{', '.join(map(data_type, dtypes[slot]))}}})",
                f".Format({{{formats}}})",
                f".UnknownShapeFormat({{{formats}}})",
            ]
            if slot.is_strided or side == "Input":
                calls.append(".IgnoreContiguous()" if slot.is_strided else ".AutoContiguous()")
            calls[-1] += ";"
            out.add(f'this->{side}("{slot.cann_name}")', *(f"    {call}" for call in calls))


def _value(default: Any) -> str:
    if isinstance(default, list):
        return f"{{{', '.join(map(_value, default))}}}"
    return "" if default is REQUIRED else literal(default).text + "f" * isinstance(default, float)
