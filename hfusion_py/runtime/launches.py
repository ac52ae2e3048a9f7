"""What the host function asks of a backend, and the checks that keep a kernel in bounds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import IndexType
from xdsl.ir import SSAValue

from hfusion_py.analysis.stages import addresses
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import assertion_of, error_at
from hfusion_py.dialect.types import element_of, is_shaped
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import Array

Run = Callable[..., None]
"""Takes a kernel's data arguments: a dense array for each buffer, a 0-d one for each scalar."""
Bind = Callable[[tuple[int, ...]], Run]
"""Takes a kernel's index arguments. It is called once for each set of sizes."""
CompileLaunch = Callable[[Sequence[vec.KernelOp]], Bind]
"""Takes the one or two variants that a `vec.launch` names."""


class Listing(NamedTuple):
    """A call at one set of sizes, as nothing but buffers and launches."""

    given: list[SSAValue]
    """The shaped arguments, and then the results."""
    temporaries: dict[SSAValue, int]
    """With their bytes."""
    constants: dict[SSAValue, Array]
    launches: list[tuple[Run, Sequence[SSAValue]]]


def variants_of(launch: vec.LaunchOp, kernels: dict[str, vec.KernelOp]) -> list[vec.KernelOp]:
    variants = []
    for name in launch.kernel_names:
        if name not in kernels:
            raise error_at(launch, f"there is no kernel @{name}")
        parameters = kernels[name].body.block.args
        if len(parameters) != len(launch.arguments) or not all(
            map(_is_passable, launch.arguments, parameters)
        ):
            raise error_at(launch, f"these arguments are not the ones that @{name} takes")
        variants.append(kernels[name])
    return variants


def _is_passable(argument: SSAValue, parameter: SSAValue) -> bool:
    if isinstance(parameter.type, IndexType):
        return isinstance(argument.type, IndexType)
    if isinstance(parameter.type, vec.BufferType):
        return is_shaped(argument.type) and element_of(argument.type) == parameter.type.data
    element = vec.tile_of(parameter).element
    return not is_shaped(argument.type) and element_of(argument.type) == element


def check_views(kernel: vec.KernelOp, indices: Sequence[int], lengths: Sequence[int]) -> None:
    """Refuses a kernel whose loads or stores leave their buffers, as edited `vec` text may."""
    sizes = [resolve(size, indices) for size in kernel.sizes]
    if min(sizes) < 0:
        raise error_at(kernel, f"a kernel cannot have the sizes {sizes}")
    if any(size == 0 and axis not in kernel.reduced for axis, size in enumerate(sizes)):
        return
    length_of = dict(zip(kernel.data_args, lengths, strict=True))
    for op in kernel.body_ops():
        if isinstance(op, vec.AccessOp) and (all(sizes) or op.parent_op() is kernel):
            touched, length = addresses(kernel, op, indices), length_of[op.buffer]
            if touched.start < touched.stop and (touched.start < 0 or touched.stop > length):
                raise error_at(op, f"this view leaves its {length} elements")


def bad_index(op: vec.IndexOp, index: int, extent: int) -> HFusionError:
    message = f"index {index} is out of bounds for a dimension of size {extent}"
    return error_at(op, assertion_of(op) or message)
