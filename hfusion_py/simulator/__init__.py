"""A strict CPU model of the Ascend C API (`include/`), and the means to build kernels on it."""
