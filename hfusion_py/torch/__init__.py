"""`torch.compile(model, backend="hfusion")`, and the way from a model to Ascend C."""

from hfusion_py.torch.backends import backend, operator_backend
from hfusion_py.torch.report import Capture, capture

__all__ = ["Capture", "backend", "capture", "operator_backend"]
