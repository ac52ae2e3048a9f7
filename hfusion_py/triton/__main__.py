"""`python -m hfusion_py.triton SCRIPT [ARGS]`"""

import runpy
import sys
from pathlib import Path

from hfusion_py.errors import HFusionError
from hfusion_py.triton import install_with_stand_ins

_USAGE = """usage: python -m hfusion_py.triton SCRIPT [ARGS]

Runs a script whose Triton kernels are written for an Ascend NPU, on this machine's CPU.
HFUSION_TRITON picks how: auto (the default), native, numpy, reference or sanitize."""


def main(words: list[str]) -> int:
    if not words or words[0].startswith("-"):
        asked = words[:1] in (["-h"], ["--help"])
        print(_USAGE, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    script = Path(words[0])
    try:
        if not script.exists():
            raise HFusionError(f"there is no script {script}")
        install_with_stand_ins()
        sys.argv, sys.path[0] = words, str(script.resolve().parent)
        runpy.run_path(words[0], run_name="__main__")
    except HFusionError as error:
        from hfusion_py.triton.reports import explain

        print(explain(error), file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
