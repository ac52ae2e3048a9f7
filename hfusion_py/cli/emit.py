"""`hfusion emit`."""

from argparse import Namespace
from pathlib import Path

from hfusion_py import api
from hfusion_py.cli.sources import load_module
from hfusion_py.cli.terminal import Terminal
from hfusion_py.output_files import write_folder


def execute(options: Namespace, terminal: Terminal) -> bool:
    module = load_module(options, terminal)
    with terminal.progress("compiling"):
        files = api.emit_ascendc(
            module,
            entry=options.entry,
            target=options.target,
            fast_math=options.fast_math,
            tile_elements=options.tile_elements,
            high_precision_power=options.high_precision_power,
        )
    if options.output in (None, "-"):
        terminal.print("\n".join(f"// ==> {name} <==\n{text}" for name, text in files.items()), "")
    else:
        write_folder(Path(options.output), files)
        terminal.print("\n".join(f"wrote {Path(options.output, name)}" for name in files))
    return True
