"""Holds the reference pages to the code."""

import inspect
import re
import runpy

import pytest
from support.manual import ROOT

import hfusion_py as hf
from hfusion_py import ir
from hfusion_py.cli import main
from hfusion_py.pipeline import vendor
from hfusion_py.targets import TARGETS


def read(name):
    return (ROOT / "docs/reference" / name).read_text("utf-8")


def test_every_pass_is_documented(capsys):
    main(["opt", "--list-passes"])
    listing = capsys.readouterr().out
    names = re.findall(r"^ +(?:--)?([\w-]+)(?:=<|  )", listing, re.MULTILINE)
    assert {"vec-tile", "elements"} <= {*names}
    for name in {*names} - {f"lower-to-{target}" for target in TARGETS}:
        assert re.search(rf"[`{{]{name}[`{{=]", read("passes.md")), name


def test_the_vendors_options_are_those_accepted():
    rows = re.findall(r"^\| `([\w-]+)` \| (`\S+=.*`) \|$", read("passes.md"), re.MULTILINE)
    assert rows
    for name, listed in rows:
        accepted = {f"`{key}={value}`" for key, value in vendor.options_of(name).items() if value}
        assert set(listed.split(", ")) == accepted


@pytest.mark.parametrize("command", ["run", "emit", "explain", "opt", "sim"])
def test_every_option_is_documented(command, capsys):
    main([command, "--help"])
    text = capsys.readouterr().out
    options = text.partition("options:")[2].partition("\n\n")[0]
    for flag in set(re.findall(r"--[a-z][a-z-]*", options)) - {"--help"}:
        assert f"`{flag}" in read("cli.md")
    for target in TARGETS.keys() - {"cpu"}:
        assert target in text and f"`{target}`" in read("cli.md")


@pytest.mark.parametrize("name", hf.__all__)
def test_every_public_name_is_documented(name):
    found = re.search(rf"`{name}(?:\((.*?)\))?`", read("api.md"))
    assert found
    if found[1]:
        listed = re.findall(r"(?:^|, )\*?(\w+)", found[1])
        assert listed == list(inspect.signature(getattr(hf, name)).parameters)


def test_every_public_op_is_documented():
    for dialect in ("arith", "bufferization", "cf", "hfusion", "linalg", "math", "tensor"):
        (row,) = re.findall(rf"^\| `{dialect}` \|(.*)", read("ir.md"), re.MULTILINE)
        assert sorted(re.findall(r"`(\w+Op)\b", row)) == sorted(getattr(ir, dialect).__all__)


@pytest.mark.parametrize("name", ["update_function_docs.py", "update_ascend_docs.py"])
def test_the_generated_tables_are_current(name):
    script = runpy.run_path(str(ROOT / "scripts" / name))
    assert script["PAGE"].read_text("utf-8") == script["page"](), f"run scripts/{name}"
