"""`torch.compile(model, backend="hfusion")`, and the ways from torch to Ascend C."""

from hfusion_py.torch.backends import backend, operator_backend
from hfusion_py.torch.export.operators import TorchOperator, export_operator, write_package
from hfusion_py.torch.report import Capture, capture

__all__ = [
    "Capture",
    "TorchOperator",
    "backend",
    "capture",
    "export_operator",
    "operator_backend",
    "write_package",
]
