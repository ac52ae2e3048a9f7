"""`hfusion explain`."""

import json
from argparse import Namespace
from pathlib import Path

from hfusion_py import api
from hfusion_py.cli.outputs import write_text
from hfusion_py.cli.sources import load_module
from hfusion_py.cli.terminal import Terminal


def execute(options: Namespace, terminal: Terminal) -> bool:
    module = load_module(options, terminal)
    with terminal.progress("compiling"):
        report = api.explain(
            module,
            entry=options.entry,
            target=options.target,
            fast_math=options.fast_math,
            size=options.size,
        )
    suffix = Path(options.output or "").suffix.lower()
    if options.html or (suffix in (".html", ".htm") and not options.json):
        text = report.to_html()
    elif options.json or suffix == ".json":
        text = json.dumps(report.to_dict(), indent=2, ensure_ascii=False) + "\n"
    else:
        text = f"{report}\n"
    write_text(text, options.output, terminal)
    return True
