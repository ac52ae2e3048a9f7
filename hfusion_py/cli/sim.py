"""`hfusion sim`."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from hfusion_py.cli.command_line import blaming_usage
from hfusion_py.cli.terminal import Terminal
from hfusion_py.errors import HFusionError
from hfusion_py.simulator.compiler import arch_flag
from hfusion_py.simulator.program import Builder


def execute(options: Namespace, terminal: Terminal) -> bool:
    with blaming_usage():
        arch_flag(options.target)
    for file in options.files:
        with suppress(OSError):
            terminal.sources[str(Path(file))] = Path(file).read_text(errors="replace")
    pairs = (define.partition("=") for define in options.defines)
    defines = {name: value if equals else 1 for name, equals, value in pairs}
    builder = Builder(options.target, options.include_dirs, defines)
    with terminal.progress("compiling"):
        program = builder.build(list(map(Path, options.files)))
    outcome = program.run(options.words, strict=options.strict, profile=options.profile)
    if outcome.profile:
        terminal.print(str(outcome.profile))
    if outcome.status:
        raise HFusionError(f"the program ended with status {outcome.status}")
    return True
