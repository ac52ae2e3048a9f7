"""Lowers an operator's variants for one chip."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult

from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.signature import Signature, Variant, identifier, operator_of
from hfusion_py.dialect.asm import collector_paused
from hfusion_py.dialect.names import clone_module
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError
from hfusion_py.lowering.ascend.select import SelectPass
from hfusion_py.lowering.tile import TilePass
from hfusion_py.operators.operator import Operator
from hfusion_py.passes.modules import find_entry, target_of
from hfusion_py.pipeline.entry import narrow_to, own_copy
from hfusion_py.pipeline.manager import apply_passes
from hfusion_py.pipeline.table import pipeline_for
from hfusion_py.targets import AscendTarget, target_named
from hfusion_py.targets.ascend import CHIPS


@collector_paused()
def build_operator(
    signature: Signature, variants: Sequence[Variant], *, function: str = "", **options: Any
) -> Operator:
    """A call goes to the first variant that takes it. The options are those of `lower_for_chip`.

    `function` is the operator's name in torch, where that is not the signature's.
    """
    copies = [variant._replace(module=own_copy(variant.module)) for variant in variants]
    for variant in copies:
        _name_results(signature, variant)
    chip, _, sources = lower_for_chip([(x.module, x.entry) for x in copies], **options)
    return Operator(Definition(signature, copies, chip, function), sources)


@collector_paused()
def operator_from(
    modules: Sequence[ModuleOp | str],
    name: str | None,
    entry: str | None,
    function: str,
    **options: Any,
) -> Operator:
    """As `build_operator`, with the signature that the modules' entry functions have in common."""
    copies = list(map(own_copy, modules))
    chip, functions, sources = lower_for_chip([(module, entry) for module in copies], **options)
    signature, variants = operator_of(functions, name)
    ordered = [sources[copies.index(variant.module)] for variant in variants]
    return Operator(Definition(signature, variants, chip, function), ordered)


def lower_for_chip(
    entries: Sequence[tuple[ModuleOp, str | None]],
    *,
    target: str | None = None,
    fast_math: bool = False,
    tile_elements: int | None = None,
    high_precision_power: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> tuple[AscendTarget, list[FuncOp], list[ModuleOp]]:
    """Lowers the modules in place. Gives the chip, the entry functions and copies from before."""
    if not entries:
        raise HFusionError("an operator needs at least one function")
    configured = SelectPass(high_precision_power), TilePass(tile_elements)
    functions = [narrow_to(module, entry, fast_math) for module, entry in entries]
    own = target_of(entries[0][0])
    chip = target_named(target or (own.name if isinstance(own, AscendTarget) else "ascend910b"))
    if not isinstance(chip, AscendTarget):
        hint = f"the chips are {', '.join(one.name for one in CHIPS)}"
        raise HFusionError(f"there is no Ascend C for the target {chip.name}", hint=hint)
    sources = [clone_module(module) for module, _ in entries]
    for done, (module, _) in enumerate(entries, 1):
        apply_passes(module, pipeline_for(chip.name, *configured))
        progress(done, len(entries))
    return chip, functions, sources


def _name_results(signature: Signature, variant: Variant) -> None:
    """The kernels name their queues after the values, as `yQueue` for `%y`."""
    end = find_entry(variant.module, variant.entry).body.block.last_op
    if end and not variant.lengths:
        for value, (name, _) in zip(end.operands, signature.results, strict=False):
            if isinstance(value, OpResult) and not re.fullmatch(r"out\d*", name):
                value.name_hint = value.name_hint or identifier(name)
