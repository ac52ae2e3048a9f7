"""Makes the model run the printed custom operator, where it would run the direct launches.

That goes through the `OpDef`, the shape and tiling functions and the workspace. It is one launch,
so only its own barriers and cache invalidations order its kernels.
"""

import re
import tempfile
from functools import cache
from pathlib import Path

import hfusion_py as hf
from hfusion_py.backends.ascendc.op_def import as_attribute
from hfusion_py.backends.ascendc.project import print_project
from hfusion_py.backends.ascendc.runner import _OUTPUT, Model


def use_operator_entry(monkeypatch, without=None):
    """`without` is a regular expression for statements to delete from the printed kernels."""

    @cache
    def load(op):
        folder = tempfile.TemporaryDirectory()
        for name, text in print_project(op).items():
            path = Path(folder.name, name)
            path.parent.mkdir(exist_ok=True)
            is_cut = without and name.startswith("op_kernel/")
            path.write_text(re.sub(without, "", text) if is_cut else text, encoding="utf-8")
        # The kernel is built at the call, so the folder must last.
        return hf.load_operator(folder.name, strict=True), folder

    def launch(model, values, arrays, profiles):
        def passed(slot):
            return list(arrays[slot]) if slot.is_list else next(iter(arrays[slot]), None)

        op = model.op
        arguments = {
            slot.cann_name: passed(slot) if slot.is_tensor else as_attribute(slot, value)
            for slot, value in zip(op.parameters, values, strict=True)
        }
        # The host is left to infer each output that the kernels write in full.
        inferred = [s for s in op.outputs if not s.is_list and model._role(s) == _OUTPUT]
        out = {slot.cann_name: passed(slot) for slot in op.outputs if slot not in inferred}
        try:
            results, _ = load(op)[0].run((), arguments, out)
        except hf.HFusionError as error:
            raise model._located(error) from None
        for slot, result in zip(op.outputs, results, strict=False):
            if slot in inferred:
                assert (result.shape, result.dtype) == (passed(slot).shape, passed(slot).dtype)
                passed(slot)[...] = result

    monkeypatch.setattr(Model, "launch", launch)
