"""Writes the choices for a kernel into a copy of it, as the ops and attributes of `cpu`."""

from collections.abc import Collection, Iterable

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from hfusion_py.analysis.loop_nest import Access, element_bytes
from hfusion_py.analysis.stages import Stage, colliding_axes
from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.cpu import Path
from hfusion_py.dialect.effects import erase
from hfusion_py.dialect.walk import cloned
from hfusion_py.lowering.cpu.profile import KernelProfile, cost, needed_ops
from hfusion_py.lowering.cpu.variants import Choices
from hfusion_py.targets.cpu import CACHE_LINE


def make_variant(kernel: KernelProfile, choices: Choices, tiled: Collection[int]) -> cpu.VariantOp:
    """Builds the variant. It prefetches the next tile of each data argument in `tiled`."""
    return _Rewrite(kernel, choices).run({kernel.kernel.data_args[number] for number in tiled})


class _Rewrite:
    def __init__(self, kernel: KernelProfile, choices: Choices) -> None:
        self.kernel, self.choices = kernel, choices
        self.values: dict[SSAValue, SSAValue] = {}
        self.copy = cloned(kernel.kernel, self.values)
        self.ops = dict(zip(kernel.kernel.body_ops(), self.copy.body_ops(), strict=True))
        self.repeats = kernel.repeats if choices.keeps else {}
        self.needed = {stage.sweep: needed_ops(stage, self.repeats) for stage in kernel.sweeps}
        # A non-temporal store is worthwhile only if it fills a whole cache line.
        self.nontemporal = [
            op
            for op in kernel.write_only
            if choices.bypasses_cache and choices.variant.lanes * element_bytes(op) >= CACHE_LINE
        ]

    def run(self, tiled: Collection[SSAValue]) -> cpu.VariantOp:
        # Tiles and their slots are the numpy backend's. Here values live in registers.
        self.copy.attributes = {"fast_math": UnitAttr()} if self.kernel.source.fast_math else {}
        for op in self.ops.values():
            op.attributes.pop("slot", None)
            op.attributes.pop(vec.StoreOp.DIRECT, None)
        self._mark_paths()
        for stage in self.kernel.sweeps or self.kernel.stages:
            self._add_prefetches(stage, tiled)
        self._spill_and_reload()
        return cpu.VariantOp(self.choices.variant, self.copy)

    def _mark_paths(self) -> None:
        kernel = self.kernel

        def mark(ops: Iterable[Operation], path: Path, number: int = 0) -> None:
            for op in ops:
                self.ops[op].attributes[cpu.PATH] = cpu.PathAttr((path, number))

        mark(self.nontemporal, Path.NONTEMPORAL)
        for group in kernel.interleaved:
            for place, op in enumerate(group):
                mark([op], Path.INTERLEAVED, place)
        for op, number in kernel.transposed.items() if self.choices.transposes else ():
            mark([op], Path.TRANSPOSED, number)
        if self.choices.has_copies:
            scatters = (op for op in kernel.ops if isinstance(op, vec.ScatterOp))
            mark((op for op in scatters if colliding_axes(kernel.kernel, op)), Path.PRIVATE)

    def _add_prefetches(self, stage: Stage, tiled: Collection[SSAValue]) -> None:
        block = (self.ops[stage.sweep] if stage.sweep else self.copy).regions[0].block
        for op in reversed(self._prefetched(stage, tiled)):
            own = self.ops[op]
            assert isinstance(own, Access)
            prefetch = cpu.PrefetchOp(own.buffer, own.view, next_tile=op.buffer in tiled)
            prefetch.location = op.location
            Rewriter.insert_op(prefetch, InsertPoint.at_start(block))

    def _prefetched(self, stage: Stage, tiled: Collection[SSAValue]) -> list[Access]:
        kernel = self.kernel
        streams = [
            op
            for op in kernel.streams
            if op not in self.nontemporal and (self.choices.prefetches or op.buffer in tiled)
        ]
        if not self.choices.is_row_cached:
            return [op for op in streams if op in self.needed.get(stage.sweep, stage.ops)]
        # The next row arrives while the slowest sweep works on this one.
        slowest = max(kernel.sweeps[1:], key=lambda s: sum(map(cost, self.needed[s.sweep])))
        return kernel.distinct(streams) if stage is slowest else []

    def _spill_and_reload(self) -> None:
        kernel = self.kernel
        kept = kernel.kept if self.choices.keeps else []
        spilled = kernel.shared if self.choices.variant.in_scratch else kept
        for slot, value in enumerate(spilled):
            self._insert_after(value, cpu.SpillOp(self.values[value], slot))
        for value, earlier in self.repeats.items():
            reload = cpu.ReloadOp(vec.tile_of(value), spilled.index(earlier))
            self._insert_after(value, reload)
            self.values[value].replace_all_uses_with(reload.result)
        for sweep, ops in kernel.sweeps:
            needed = {op for op in self.needed[sweep] if self.repeats.keys().isdisjoint(op.results)}
            for op in reversed(ops):
                if op not in needed:
                    erase(self.ops[op])

    def _insert_after(self, value: SSAValue, op: Operation) -> None:
        assert isinstance(value.owner, Operation)
        op.location = value.owner.location
        Rewriter.insert_op(op, InsertPoint.after(self.ops[value.owner]))
