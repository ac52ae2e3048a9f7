from dataclasses import dataclass
from pathlib import Path

import pytest
from xdsl.dialects.builtin import UnitAttr
from xdsl.passes import ModulePass

import hfusion_py as hf
from hfusion_py.lowering.tile import TilePass
from hfusion_py.pipeline import vendor
from hfusion_py.pipeline.syntax import parse_pipeline
from hfusion_py.pipeline.table import PASSES, PIPELINES
from hfusion_py.targets import TARGETS

TWICE = """func.func @f(%x: tensor<64xf32>) -> tensor<64xf32> {
  %a = math.exp %x : tensor<64xf32>
  %b = math.exp %x : tensor<64xf32>
  %c = arith.addf %a, %b : tensor<64xf32>
  return %c : tensor<64xf32>
}
"""
BAD = TWICE.replace("%b = math.exp", "%b = math.expp")


@pytest.mark.parametrize(
    "flags",
    [
        "--cse",
        "-cse",
        "-p cse",
        "- -p canonicalize,cse",
        "--pass-pipeline='builtin.module(func.func(cse))'",
        "-pass-pipeline 'builtin.module( canonicalize , any(cse{}) )'",
        "-verify-each -mlir-disable-threading -cse -o -",
    ],
)
def test_every_spelling_of_a_pipeline(shell, flags):
    assert shell(f"hfusion-opt {flags}", TWICE).out.count("math.exp") == 1
    assert shell(f"hfusion opt {flags}", TWICE).out.count("math.exp") == 1


def test_no_passes_print_the_module(shell):
    assert shell("hfusion-opt", TWICE).out == hf.to_text(hf.parse(TWICE))


@pytest.mark.parametrize(
    "flags",
    [
        "-hfusion-to-vec -vec-tile='elements=48'",
        "-p 'hfusion-to-vec,vec-tile{elements=48}'",
        """--hfusion-fuse-ops='output-mode=multi multi-kernel' -p hfusion-to-vec \
           -p 'vec-tile{ elements="48" }'""",
    ],
)
def test_options_reach_the_pass(shell, flags):
    assert "tile_elements = 48 " in shell(f"hfusion-opt {flags}", TWICE).out


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--hfusion-fuse-op", "did you mean 'hfusion-fuse-ops'"),
        ("--convert-arith-to-hfuson", "did you mean 'convert-arith-to-hfusion'"),
        ("--hfusion-cache-io", "a pass of the vendor's"),
        ("--hivm-inject-sync", "the vendor's hivm-* passes"),
        ("--hfusion-fuse-ops=output-mode=single", "always works as with output-mode=multi"),
        ("--hfusion-auto-schedule=block-dim=40", "an option of the vendor's"),
        ("--vec-tile=element=4", "did you mean 'elements'"),
        ("--vec-tile=elements=0", "is a count"),
        ("--vec-tile='elements=1 elements=2'", "twice"),
        ("--mlir-print-local-scope", "an option of mlir-opt"),
        ("--split-input-files", "did you mean '--split-input-file'"),
        ("-p 'builtin.module(cse'", "ends too soon"),
        ("-p 'cse}'", "cannot read the pipeline at '}'"),
        ("-p 'gpu.module(cse)'", "cannot be nested"),
        ("--target ascend910", "did you mean"),
        ("-p 'hfusion-set-target{target=gpu}'", "there is no target"),
    ],
)
def test_what_we_lack_is_named(shell, flags, expected):
    outcome = shell(f"hfusion-opt {flags}", TWICE, status=2)
    assert expected in outcome.err
    assert not outcome.out


def test_no_pass_is_both_ours_and_lacking():
    assert not vendor.PASSES & {*PASSES, *PIPELINES}


def test_deep_nesting_is_read_without_recursion():
    assert len(parse_pipeline("any(" * 3000 + "cse" + ")" * 3000)) == 1


@pytest.mark.parametrize("target", TARGETS)
def test_a_named_pipeline_gives_a_module_that_runs(shell, target):
    shell(f"hfusion-opt examples/bias_relu.mlir --lower-to-{target} -o low.mlir")
    text = Path("low.mlir").read_text()
    assert f'vec.target = "{target}"' in text
    assert (
        text
        == shell(
            f"hfusion-opt examples/bias_relu.mlir --target {target} --lower-hfusion-pipeline"
        ).out
    )
    lowered = shell("hfusion run low.mlir").out
    assert lowered == shell("hfusion run examples/bias_relu.mlir").out


def test_run_passes_takes_the_same_syntax_and_a_users_pass():
    @dataclass(frozen=True)
    class Stamp(ModulePass):
        name = "stamp"

        def apply(self, ctx, op):
            op.attributes["stamped"] = UnitAttr()

    pipeline = ["builtin.module(hfusion-to-vec)", Stamp(), TilePass(elements=32)]
    text = hf.to_text(hf.run_passes(hf.parse(TWICE), pipeline))
    assert "stamped" in text
    assert "tile_elements = 32 " in text


def test_printing_options(shell):
    assert '"math.exp"(' in shell("hfusion-opt -mlir-print-op-generic", TWICE).out
    assert 'loc("<stdin>":2:8)' in shell("hfusion-opt --mlir-print-debuginfo", TWICE).out
    flags = "--mlir-print-ir-before-all --mlir-print-ir-after-all --mlir-timing"
    before, after = shell(f"hfusion-opt --cse {flags}", TWICE).err.split("IR Dump After")
    assert (before.count("math.exp"), after.count("math.exp")) == (2, 1)
    assert [line.split()[-1] for line in after.splitlines()[-5:]] == [
        *("parse", "cse", "verify", "print", "Total")
    ]


def test_unregistered_ops_only_on_request(shell):
    text = '"my.op"() : () -> ()'
    shell("hfusion-opt", text, status=1)
    assert text in shell("hfusion-opt --allow-unregistered-dialect", text).out


def test_split_input_goes_on_after_an_error(shell):
    text = f"{TWICE}// -----\n{BAD}// ------------ no marker\n// -----\n{TWICE}"
    outcome = shell("hfusion-opt --split-input-file", text, status=1)
    assert "<stdin>:10:8: error" in outcome.err
    assert [part.count("func.func") for part in outcome.out.split("// -----\n")] == [1, 0, 1]
    shell("hfusion-opt --split-input-file -o out.mlir", text, status=1)
    assert not Path("out.mlir").exists()
    assert "// cut\n" in shell("hfusion-opt --split-input-file='// cut'", f"{TWICE}// cut\n").out


def _with_comment(comment, line):
    lines = BAD.splitlines()
    lines.insert(line - 1, f"// {comment}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    "text",
    [
        _with_comment("expected-error @+1 {{math.expp}}", 3),
        _with_comment("expected-error@-1 {{math.expp}}", 4),
        _with_comment("expected-error @below {{expp}}\n// expected-note @below {{did you}}", 3),
        _with_comment("expected-error @above {{expp}}", 4),
        _with_comment("expected-error-re @+1 {{math.{{ex(p){2}}}'}}", 3),
        BAD.replace("expp %x : tensor<64xf32>", "expp %x // expected-error {{expp}}"),
    ],
)
def test_expected_errors_pass(shell, text):
    flags = "--split-input-file --verify-diagnostics"
    assert not shell(f"hfusion-opt {flags}", f"{TWICE}// -----\n{text}").err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BAD, "3:8: error: unexpected error"),
        (_with_comment("expected-error @+2 {{expp}}", 3), '"expp" was not produced'),
        (_with_comment("expected-error @+1 {{other}}", 3), '"other" was not produced'),
        (_with_comment("expected-warning @+1 {{expp}}", 3), "unexpected error"),
        (_with_comment("expected-error-re @+1 {{a{{(}}}}", 3), "not a regular expression"),
        (f"// expected-error {{{{x}}}}\n{TWICE}", '1:4: error: expected error "x"'),
    ],
)
def test_wrong_expectations_fail(shell, text, expected):
    assert expected in shell("hfusion-opt --verify-diagnostics", text, status=1).err
