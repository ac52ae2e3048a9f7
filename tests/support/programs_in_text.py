"""Small programs around one or two ops, for tests of the dialect."""

from hfusion_py.dialect.asm import parse_module


def function(body, arguments="%x: tensor<4xf32>, %y: tensor<4xf32>, %s: f32, %i: index"):
    """`body` starts on line 2."""
    return f"func.func @f({arguments}) {{\n{body}\nreturn\n}}"


def structured(op, ins, out):
    """One `ins`/`outs` op. A bare element type stands for a tensor of four; `key=value` trails."""
    *types, out = (t if "<" in t else f"tensor<4x{t}>" for t in (*ins, out))
    names = [f"%a{i}" for i in range(len(ins))]
    head, _, tail = (op, "", "") if "{" in op else op.partition(" ")
    return function(
        f"%r = {head} ins({', '.join(names)} : {', '.join(types)}) outs(%o : {out}) {tail}",
        ", ".join(f"{n}: {t}" for n, t in zip([*names, "%o"], [*types, out], strict=True)),
    )


def only(text, kind):
    """The first op of a class or a name in `text`."""
    return next(op for op in parse_module(text).walk() if kind in (op.name, type(op)))


def returning(arguments, body, *types):
    """`body` starts on line 2, and defines the results as %r, or as %r#0 and on."""
    names = ["%r"] if len(types) == 1 else [f"%r#{n}" for n in range(len(types))]
    listed = ", ".join(types)
    end = f"return {', '.join(names)} : {listed}" if types else "return"
    return f"func.func @f({arguments}) -> ({listed}) {{\n{body}\n{end}\n}}"
