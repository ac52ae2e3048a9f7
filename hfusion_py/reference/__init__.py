"""The interpreter that every backend is held to: op by op, on whole tensors."""

from hfusion_py.reference.interpreter import run_function, run_op

__all__ = ["run_function", "run_op"]
