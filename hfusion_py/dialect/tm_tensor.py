"""Of torch-mlir's `tm_tensor` dialect, scan, sort and scatter."""

from hfusion_py.dialect.linalg_ext import extension_dialect

TMTensor = extension_dialect("tm_tensor", "")
