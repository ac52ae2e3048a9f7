"""One table: for each ATen op, how the builder makes it."""

from hfusion_py.torch.rules import (  # noqa: F401
    activations,
    convolution,
    elementwise,
    indexing,
    pads,
    pooling,
    reductions,
    sampling,
    shapes,
    windows,
)
from hfusion_py.torch.rules.table import RULES, Call, Kind, Number, rule_for

__all__ = ["RULES", "Call", "Kind", "Number", "rule_for"]
