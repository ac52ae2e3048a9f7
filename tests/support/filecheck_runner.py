"""Runs FileCheck tests in this process: starting two commands for each would take far longer."""

import shlex
from argparse import ArgumentParser

from filecheck.finput import FInput
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options
from filecheck.parser import Parser

import hfusion_py as hf


def run_filecheck(path):
    """Hold `path` to its lines `// RUN: hfusion-opt %s -p PIPELINE [--target T] | filecheck %s`."""
    command_line = ArgumentParser("hfusion-opt", exit_on_error=False)
    command_line.add_argument("file", choices=["%s"])
    command_line.add_argument("-p", dest="pipeline")
    command_line.add_argument("--target", default="cpu")

    lines = path.read_text().splitlines()
    commands = [line.removeprefix("// RUN:") for line in lines if line.startswith("// RUN:")]
    assert commands, f"{path} has no RUN line"
    for command in commands:
        opt, check = (shlex.split(part) for part in command.split("|"))
        assert (opt[0], check[0]) == ("hfusion-opt", "filecheck"), command
        arguments = command_line.parse_args(opt[1:])
        module = hf.load(path)
        if arguments.pipeline:
            module = hf.run_passes(module, arguments.pipeline, target=arguments.target)
        printed = hf.to_text(module)
        assert hf.to_text(hf.parse(printed)) == printed, "the output does not parse back"

        options = parse_argv_options([str(path) if word == "%s" else word for word in check])

        status = Matcher(options, FInput("<output>", printed), Parser.from_opts(options)).run()
        assert status == 0, f"{command.strip()} fails on:\n{printed}"
