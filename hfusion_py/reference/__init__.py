"""The interpreter that every backend is held to: op by op, on whole tensors."""

from hfusion_py.reference.combiners import combiner_of
from hfusion_py.reference.interpreter import run_function, run_op
from hfusion_py.reference.runnable import check_runnable

__all__ = ["check_runnable", "combiner_of", "run_function", "run_op"]
