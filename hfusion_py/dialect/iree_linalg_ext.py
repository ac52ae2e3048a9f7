"""Of IREE's `iree_linalg_ext` dialect, scan, sort and scatter."""

from hfusion_py.dialect.linalg_ext import extension_dialect

LinalgExt = extension_dialect("iree_linalg_ext", "`dimension_map` `=` $dimension_map")
