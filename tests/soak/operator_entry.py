"""Makes `ascendc-sim` run the custom operator's entry, where it would run the direct launches.

That entry is one launch, so only its own barriers and cache invalidations order its kernels.
"""

import re

from hfusion_py.backends.ascendc import runner
from hfusion_py.backends.ascendc.custom_op import print_operator
from hfusion_py.backends.ascendc.launches import print_operator_entry
from hfusion_py.backends.ascendc.sources import shared_sources

_LAUNCH = """
namespace AscendC {{ inline uint8_t* GetUserWorkspace(uint8_t* all) {{ return all; }} }}
#include "../op_kernel/{stem}.cpp"
#include "../op_host/hfusion_split.h"
{signature} {{
  using hfusion::Larger;
  auto& host = *static_cast<npu_model::Host*>(stream);
  int64_t cores = 1;
  {counting}
  host.SetTilingKey(tilingKey);
  host.Launch(cores, {stem}, {arguments});
}}"""


def use_operator_entry(monkeypatch, without=None):
    """`without` is a regular expression for statements to delete from the printed kernels."""

    def sources(op):
        files, stem, host = shared_sources(op), op.stem, print_operator(op)
        launch, files[f"op_kernel/{stem}.cpp"] = f"direct/{stem}_launch.h", print_operator_entry(op)
        entry = re.search(rf"void {stem}\((.*?)\)", files[f"op_kernel/{stem}.cpp"], re.S)[1]
        names = [re.sub("Again$", "Addr", name) for name in re.findall(r"GM_ADDR\s+(\w+)", entry)]
        files[launch] = _LAUNCH.format(
            stem=stem,
            signature=re.search(r"inline void Launch.*?\)", files[launch], re.S)[0],
            counting="".join(re.findall(r"cores = Larger.*", host)).replace("->", "."),
            arguments=", ".join([*names[:-1], "host.Constant(tiling)"]),
        )
        if not op.has_vector_cores:  # The 310P's cores cannot meet.
            plan, setting = f"op_host/{stem}_plan.h", "plan.tilingKey = key;"
            waiting = (key for key, (one, *_) in enumerate(op.keys) if one.has_phases)
            alone = "".join(f"if (key == {key}) cores = 1;" for key in waiting)
            files[plan] = files[plan].replace(setting, setting + alone)
        return {
            path: re.sub(without, "", text) if without else text for path, text in files.items()
        }

    monkeypatch.setattr(runner, "shared_sources", sources)
