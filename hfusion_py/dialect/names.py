"""The names of values. xDSL drops a final `_1`, but callers know an argument by its name."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue


def name_argument(argument: SSAValue, name: str | None) -> None:
    argument._name = name


def hint_name(value: SSAValue, name: str | None) -> None:
    """Names any other value. xDSL reduces `_1` to an empty hint, which it then fails to clone."""
    value._name = (name and SSAValue.extract_valid_name(name)) or None


def clone_module(module: ModuleOp) -> ModuleOp:
    """A copy whose functions' arguments have their whole names."""
    copy = module.clone()
    pending = [(module, copy)]
    for original, twin in pending:
        for op, new in zip(original.ops, twin.ops, strict=True):
            if isinstance(op, ModuleOp) and isinstance(new, ModuleOp):
                pending.append((op, new))
            elif isinstance(op, FuncOp) and isinstance(new, FuncOp) and not op.is_declaration:
                for before, after in zip(op.args, new.args, strict=True):
                    name_argument(after, before.name_hint)
    return copy
