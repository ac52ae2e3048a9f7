"""One table: for each ATen op, how the builder makes it."""

from hfusion_py.torch.rules import elementwise, indexing, reductions, shapes  # noqa: F401
from hfusion_py.torch.rules.table import RULES, Call, Kind, Number, rule_for

__all__ = ["RULES", "Call", "Kind", "Number", "rule_for"]
