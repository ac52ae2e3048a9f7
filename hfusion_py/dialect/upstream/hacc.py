"""The `hacc` dialect: attributes that tell the vendor's compiler where a function runs."""

from xdsl.ir import Dialect

from hfusion_py.dialect.attributes import FunctionKindAttr, verbatim_attr, words

__all__ = ["FunctionKindAttr", "Hacc"]

_KEPT_AS_WRITTEN = words("""
    arg_type host_func_type input_idx output_idx target target_device_spec tiling_function
    infer_output_shape_function infer_workspace_shape_function get_tiling_struct_size_function""")

Hacc = Dialect(
    "hacc", [], [FunctionKindAttr, *(verbatim_attr(f"hacc.{name}") for name in _KEPT_AS_WRITTEN)]
)
