"""What docs/dialect.md says of the memref ops is so."""

from pathlib import Path

from hfusion_py.analysis.support import is_supported
from hfusion_py.dialect.bufferization import Bufferization
from hfusion_py.dialect.memref import MemRef


def test_the_ops_that_do_not_compile_are_listed():
    page = (Path(__file__).parents[2] / "docs/dialect.md").read_text()
    listed = page.partition("refused when compiled:")[2].partition("\n## ")[0]
    for op in (*MemRef.operations, *Bufferization.operations):
        is_listed = f"`{op.name}`" in listed or f"`{op.name.partition('.')[2]}`" in listed
        assert is_listed == (not is_supported(op)) or op.name == "memref.global", op.name
