"""`python -m hfusion_py` is the `hfusion` command."""

import sys

from hfusion_py.cli import main

if __name__ == "__main__":
    sys.exit(main())
