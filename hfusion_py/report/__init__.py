"""`hfusion explain`: what the compiler did with a program.

Start with `gather.py`, which lowers the function and fills in the records of `data.py`. `text.py`
and `page.py` render those.
"""

from hfusion_py.report.gather import make_report
from hfusion_py.report.report import Report

__all__ = ["Report", "make_report"]
