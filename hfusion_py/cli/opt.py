"""`hfusion opt`."""

import inspect
import re
import time
import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from hfusion_py.cli.command_line import SPLIT_MARKER, blaming_usage
from hfusion_py.cli.dumps import print_as_asked
from hfusion_py.cli.outputs import write_text
from hfusion_py.cli.sources import parse_source, read_source
from hfusion_py.cli.terminal import Terminal
from hfusion_py.cli.verify_diagnostics import mismatches
from hfusion_py.dialect import cpu
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.verify import verify_module
from hfusion_py.errors import HFusionError, HFusionWarning, Location


def execute(options: Namespace, terminal: Terminal) -> bool:
    if options.list_passes:
        terminal.print(_listing())
        return True
    with blaming_usage():
        job = _Job(options, terminal, _passes(options))
    text, name = read_source(options, terminal)
    marker = options.split_marker or SPLIT_MARKER
    parts = _split(text, marker) if options.split_input_file else [(1, text)]
    printed = [job.process(part, Location(name, line, 1)) for line, part in parts]
    # As from mlir-opt, a pipe gets the parts that succeeded; a file is written only if all did.
    if job.succeeded or (options.output in (None, "-") and any(printed)):
        write_text(f"{marker}\n".join(printed), options.output, terminal)
    if options.mlir_timing:
        terminal.note(_timings(job.seconds))
    return job.succeeded


def _passes(options: Namespace) -> list[ModulePass]:
    if not options.pipelines and options.target is None:
        return []
    from hfusion_py.pipeline.syntax import parse_pipeline
    from hfusion_py.pipeline.table import SetTargetPass

    first = [] if options.target is None else [SetTargetPass(options.target)]
    return [*first, *(one for text in options.pipelines for one in parse_pipeline(text))]


def _split(text: str, marker: str) -> list[tuple[int, str]]:
    """Pairs of a first line's number and a part. A longer run of dashes is not a marker."""
    parts, line = [], 1
    for part in re.split(rf"{re.escape(marker)}(?!-).*", text):
        parts.append((line, part))
        line += part.count("\n")
    return parts


class _Job:
    def __init__(self, options: Namespace, terminal: Terminal, passes: list[ModulePass]) -> None:
        self.options, self.terminal, self.passes = options, terminal, passes
        self.seconds: dict[str, float] = defaultdict(float)
        self.succeeded = True

    def process(self, text: str, start: Location) -> str:
        """The printed module; nothing if there was an error."""
        printed = ""
        errors: list[HFusionError] = []
        with warnings.catch_warnings(record=True) as caught:
            try:
                printed = self._transform(text, start)
            except HFusionError as error:
                errors = [error]
        warned = [one.message for one in caught if isinstance(one.message, HFusionWarning)]
        if self.options.verify_diagnostics:
            warned, errors = [], mismatches(text, start, [*warned, *errors])
        for diagnostic in (*warned, *errors):
            self.terminal.report(diagnostic)
        self.succeeded &= not errors
        return printed

    def _transform(self, text: str, start: Location) -> str:
        with self._step("parse"):
            module = parse_source(self.options, text, start.file, start.line)
        if self.passes:
            from hfusion_py.pipeline.manager import apply_passes, instrumented

            with instrumented(self._around_pass):
                apply_passes(module, self.passes)
            with self._step("verify"):
                verify_module(module)
        with self._step("print"):
            if self.options.print_llvm:
                return _llvm_of(module)
            return print_as_asked(module, self.options)

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        with self.terminal.progress(name):
            yield
        self.seconds[name] += time.perf_counter() - start

    @contextmanager
    def _around_pass(self, one: ModulePass, module: ModuleOp) -> Iterator[None]:
        with self._step(one.name):
            yield
        if self.options.verify_each:
            with self._step("verify"):
                verify_module(module)


def _llvm_of(module: ModuleOp) -> str:
    from hfusion_py.analysis.loop_nest import LoopNest
    from hfusion_py.backends.native.codegen import write_kernel
    from hfusion_py.targets.cpu import host_cpu

    variants = [op for op in module.ops if isinstance(op, cpu.VariantOp)]
    if not variants:
        hint = "add --lower-to-cpu --vec-specialize"
        raise error_at(module, "this module has no native variant to print", hint)
    return "".join(
        f"; {op.kernel.sym_name.data}\n{write_kernel(LoopNest(op.kernel), op, host_cpu())}\n"
        for op in variants
    )


def _timings(seconds: dict[str, float]) -> str:
    total = sum(seconds.values())
    rows = (
        f"  {spent:8.4f} ({spent / (total or 1):6.1%})  {name}"
        for name, spent in {**seconds, "Total": total}.items()
    )
    return "\n".join(["Execution time report", "  ----Wall Time----  ----Name----", *rows])


def _listing() -> str:
    from hfusion_py.pipeline.syntax import options_of
    from hfusion_py.pipeline.table import PASSES, PIPELINES

    lines = ["Passes:"]
    for name, one in PASSES.items():
        summary = (inspect.getdoc(one) or "").partition("\n")[0]
        lines.append(f"  --{name:<34}{summary}")
        lines += [f"      {option}=<{kind.__name__}>" for option, kind in options_of(one).items()]
    lines.append("\nPipelines:")
    lines += [f"  --{name:<34}{pipeline.summary}" for name, pipeline in PIPELINES.items()]
    return "\n".join(lines)
