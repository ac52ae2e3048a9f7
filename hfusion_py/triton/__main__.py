"""`python -m hfusion_py.triton [--emit DIR] [--target CHIP] SCRIPT [ARGS]`"""

import os
import runpy
import sys
from argparse import REMAINDER, ArgumentParser
from pathlib import Path

from hfusion_py.errors import HFusionError
from hfusion_py.targets.ascend import CHIPS
from hfusion_py.triton import install_with_stand_ins
from hfusion_py.triton.projects import PROJECTS, TARGET


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "python -m hfusion_py.triton",
        description="Runs a script whose Triton kernels are written for an Ascend NPU, on this "
        "machine's CPU. HFUSION_TRITON picks how: auto (the default), native, numpy, reference, "
        "sanitize or ascendc-sim.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--emit", metavar="DIR", type=Path, help="write an Ascend C project for each kernel there"
    )
    parser.add_argument(
        "--target",
        metavar="CHIP",
        choices=[chip.name for chip in CHIPS],
        help="the chip for --emit and ascendc-sim (default: ascend910b)",
    )
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("args", metavar="ARGS", nargs=REMAINDER)
    return parser


def main(words: list[str]) -> int:
    options, errors = _parser().parse_args(words), PROJECTS.refusals
    script, PROJECTS.folder = Path(options.script), options.emit and options.emit.resolve()
    os.environ.update({TARGET: options.target} if options.target else {})
    try:
        if not script.exists():
            raise HFusionError(f"there is no script {script}")
        install_with_stand_ins()
        sys.argv = words[len(words) - len(options.args) - 1 :]
        sys.path[0] = str(script.resolve().parent)
        runpy.run_path(options.script, run_name="__main__")
    except HFusionError as error:
        errors.append(error)
    finally:
        for folder in PROJECTS.written:
            print(f"wrote {options.emit / folder.name}", file=sys.stderr)
        for one in errors:
            from hfusion_py.triton.reports import explain

            print(explain(one), file=sys.stderr)
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
