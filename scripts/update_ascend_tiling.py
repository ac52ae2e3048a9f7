"""Writes the second half of hfusion_split.h, by translating targets/tiling.py to C++11."""

import ast
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "hfusion_py"
HEADER = PACKAGE / "backends/ascendc/support/hfusion_split.h"
MARKER = "// Cutting a call into tiles. The rest is translated from hfusion-py's tiling.py.\n"
WORDS = {"and": "&&", "or": "||", "True": "true", "False": "false", "int": "int64_t"}
WORDS |= {"None": "void"}
SHARED = ("TileGrid", "BoxGrid", "BoxLayout")  # The kernels use these too.
WORDS |= {"min": "Smaller", "max": "Larger", "ceil_div": "CeilQuotient"}


def cpp(node):
    """An expression. Functions become CamelCase, and variables camelCase."""

    def word(found):
        name, first, *rest = found[1], *found[1].split("_")
        if name in WORDS or not name.islower():
            return WORDS.get(name, name) + found[2]
        return (first.title() if found[2] else first) + "".join(map(str.title, rest)) + found[2]

    return re.sub(r"([A-Za-z]\w*)(\(?)", word, ast.unparse(node)).replace("//", "/")


def comment(node):
    return [f"// {line}" for line in (ast.get_docstring(node) or "").splitlines()]


def statements(body, declared, results):
    """`results` has the type that each function gives."""

    def block(head, inner):
        lines = statements(inner, {*declared}, results)
        return [f"{head} {{", *(f"    {line}" for line in lines)]

    for node in body:
        match node:
            case ast.Expr(ast.Constant(str())):
                continue
            case ast.If():
                yield from block(f"if ({cpp(node.test)})", node.body)
                yield from block("} else", node.orelse) if node.orelse else ()
                yield "}"
            case ast.While():
                yield from (*block(f"while ({cpp(node.test)})", node.body), "}")
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [*first, end])):
                start = cpp(first[0]) if first else 0
                head = f"for (int64_t {name} = {start}; {name} < {cpp(end)}; ++{name})"
                yield from (*block(head, node.body), "}")
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name(type), arguments)) if (
                type in SHARED
            ):
                declared.add(name)
                yield f"{type} {name}{{{', '.join(map(cpp, arguments))}}};"
            case ast.Assign([ast.Name(name)], value) if name not in declared:
                declared.add(name)
                called = isinstance(value, ast.Call) and results.get(value.func.id)
                copied = isinstance(value, ast.Name) and name == "grid" and "TileGrid"
                yield f"{called or copied or 'int64_t'} {cpp(node)};"
            case ast.Assign() | ast.AugAssign() | ast.Return() | ast.Expr():
                yield f"{cpp(node)};"
            case _:
                raise SyntaxError(f"line {node.lineno} has no translation")


def with_remarks(body):
    """Each statement, with the docstring that follows it as a comment."""
    for node, after in zip(body, [*body[1:], None], strict=True):
        if not isinstance(node, ast.Expr):
            yield node, f"  // {after.value.value}" if isinstance(after, ast.Expr) else ""


def parameter(argument):
    type, name = cpp(argument.annotation), cpp(ast.Name(argument.arg))
    if isinstance(argument.annotation, ast.Subscript):
        return f"const {cpp(argument.annotation.slice)}* {name}"
    if type == "BoxGrid":  # Its extents are chosen in place.
        return f"{type}& {name}"
    return f"const {type}& {name}" if type[0].isupper() else f"{type} {name}"


def member(field):
    is_list = isinstance(field.annotation, ast.Subscript)
    name = cpp(field.target)
    return f"int64_t {name}[MOST_AXES]" if is_list else f"{cpp(field.annotation)} {name}"


def definitions(module):
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    results = {node.name: cpp(node.returns) for node in functions}
    for node, remark in with_remarks(module.body):
        if isinstance(node, ast.Assign):
            yield [f"constexpr int64_t {cpp(node)};{remark}"]
        elif isinstance(node, ast.ClassDef) and node.bases:
            fields = with_remarks(node.body)
            lines = [f"    {member(one)};{why}" for one, why in fields]
            yield [*comment(node), f"struct {node.name} {{", *lines, "};"]
        elif isinstance(node, ast.FunctionDef) and node.name[0] != "_":
            name, arguments = node.name.title().replace("_", ""), node.args.args
            head = f"inline {results[node.name]} {name}({', '.join(map(parameter, arguments))})"
            body = statements(node.body, {one.arg for one in arguments}, results)
            yield [*comment(node), head, "{", *(f"    {line}" for line in body), "}"]


def header():
    module = ast.parse((PACKAGE / "targets/tiling.py").read_text(encoding="utf-8"))
    by_hand = HEADER.read_text(encoding="utf-8").partition(MARKER)[0]
    parts = ["\n".join(lines) for lines in definitions(module)]
    return "\n\n".join([by_hand + MARKER.strip(), *parts, "}  // namespace hfusion\n"])


if __name__ == "__main__":
    HEADER.write_text(header(), encoding="utf-8")
