"""Fuzz reading and printing. Any text must be refused with a located error, or print and read back.

pip install atheris
python scripts/fuzz_parser.py -max_total_time=600 [DIRECTORY_OF_MORE_SEEDS]
"""

import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
from xdsl.dialects.builtin import ModuleOp

with atheris.instrument_imports(include=["hfusion_py.dialect", "xdsl.parser"]):
    from hfusion_py.dialect.asm import parse_module, print_module
    from hfusion_py.dialect.asm.source import decode_source
    from hfusion_py.dialect.context import DIALECTS, load_dialect
    from hfusion_py.dialect.upstream.func import FuncOp, ReturnOp
    from hfusion_py.errors import HFusionError

    for name in DIALECTS:
        load_dialect(name)

EVERY_OP = Path(__file__).parents[1] / "tests" / "dialect" / "every_op.mlir"
TOKEN = re.compile(rb"[%#@^]?[a-zA-Z_][\w.]*|%?\d+|\s+|.", re.S)
ODD_TOKENS = b"""
    0 -1 ? 1.0 99999999999999999999 0x7FC00000 true unit "" [] {} () <> i0 i1 ui8 f128 index none
    tensor<f32> tensor<*xf32> tensor<0xi1> memref<?xf32> vector<4xf32> complex<f32> @f loc(unknown)
    dense<0> array<i64> array<i32:1> array<f32:1.0> affine_map<()->()> strided<[1]> #a !a""".split()


def check(data: bytes) -> None:
    try:
        module = parse_module(decode_source(data, "fuzz.mlir"), "fuzz.mlir")
    except HFusionError as error:
        assert error.location is not None
        return
    text = print_module(module)
    assert print_module(parse_module(text)) == text
    parse_module(print_module(module, generic=True, debuginfo=True))


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Mostly swaps whole tokens, which gets past the lexer more often than changing bytes."""
    rng, tokens = random.Random(seed), TOKEN.findall(data)
    if not tokens or rng.random() < 0.2:
        return atheris.Mutate(data, max_size)
    at = rng.randrange(len(tokens))
    new = rng.choice([b"", rng.choice(tokens), rng.choice(ODD_TOKENS)])
    if rng.random() < 0.2:  # everywhere, so that types still agree
        return b"".join(new if token == tokens[at] else token for token in tokens)[:max_size]
    tokens[at : at + rng.choice([0, 1, 1, 1, 2, 3, 5, 9])] = [new]
    return b"".join(tokens)[:max_size]


def write_seeds(directory: Path) -> None:
    """Each op of the test program alone in a function, in both forms."""

    module = parse_module(EVERY_OP.read_text())
    ops = [op for function in module.ops for op in function.walk() if op.parent_op() is function]
    for number, op in enumerate(ops):
        operands = (value for inner in op.walk() for value in inner.operands)
        inputs = list(dict.fromkeys(v for v in operands if not op.is_ancestor(v.owner)))
        function = FuncOp("f", ([value.type for value in inputs], []))
        copy = op.clone(dict(zip(inputs, function.args, strict=True)))
        function.body.block.add_ops([copy, ReturnOp()])
        alone = ModuleOp([module.ops.first.clone(), function])
        for generic in (False, True):
            (directory / f"{number}-{generic}").write_text(print_module(alone, generic=generic))


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as seeds:
        write_seeds(Path(seeds))
        atheris.Setup([sys.argv[0], seeds, *sys.argv[1:]], check, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
