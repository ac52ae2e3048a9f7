"""Of the `ml_program` dialect, the globals that exporters put at the top of a module."""

from xdsl.ir import Dialect

from hfusion_py.dialect.globals import GlobalLoadConstOp, GlobalLoadOp, ProgramGlobalOp

MLProgram = Dialect("ml_program", [ProgramGlobalOp, GlobalLoadOp, GlobalLoadConstOp])
