"""What the compiler did with a program."""

from hfusion_py.report.gather import make_report
from hfusion_py.report.report import Report

__all__ = ["Report", "make_report"]
