"""The passes by name, and the one pipeline that a program takes through them.

Start with `PIPELINE` in `table.py`. `manager.py` runs passes, and `syntax.py` parses `-p`.
"""

from hfusion_py.pipeline.manager import apply_passes, instrumented
from hfusion_py.pipeline.syntax import parse_pipeline
from hfusion_py.pipeline.table import PASSES, PIPELINES, pipeline_for

__all__ = ["PASSES", "PIPELINES", "apply_passes", "instrumented", "parse_pipeline", "pipeline_for"]
