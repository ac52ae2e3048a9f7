"""The passes by name, and the road that a program takes through them."""

from hfusion_py.pipeline.road import apply_passes, lower_for, simplify_for
from hfusion_py.pipeline.syntax import parse_pipeline
from hfusion_py.pipeline.table import PASSES, PIPELINES

__all__ = ["PASSES", "PIPELINES", "apply_passes", "lower_for", "parse_pipeline", "simplify_for"]
