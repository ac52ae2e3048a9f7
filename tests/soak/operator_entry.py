"""Makes `ascendc-sim` run the custom operator's entry, where it would run the direct launches.

That entry is one launch, so only its own barriers and cache invalidations order its kernels.
"""

import re

from hfusion_py.backends.ascendc import runner
from hfusion_py.backends.ascendc.project import print_project

_LAUNCH = """
namespace AscendC {{ inline uint8_t* GetUserWorkspace(uint8_t* all) {{ return all; }} }}
#include "../op_kernel/{stem}.cpp"
#include "../op_host/hfusion_split.h"
{signature} {{
  using hfusion::Larger;
  auto& host = *static_cast<npu_model::Host*>(stream);
  int64_t cores = 1;
  {counting}
  host.Launch(cores, {stem}, {arguments});
}}"""


def use_operator_entry(monkeypatch, without=None):
    """`without` is a regular expression for statements to delete from the printed kernels."""

    def sources(program):
        files, stem = print_project(program), program.stem
        launch, host = f"direct/{stem}_launch.h", files[f"op_host/{stem}.cpp"]
        entry = re.search(rf"void {stem}\((.*?)\)", files[f"op_kernel/{stem}.cpp"], re.S)[1]
        names = [re.sub("Again$", "Addr", name) for name in re.findall(r"GM_ADDR\s+(\w+)", entry)]
        files[launch] = _LAUNCH.format(
            stem=stem,
            signature=re.search(r"inline void Launch.*?\)", files[launch], re.S)[0],
            counting="".join(re.findall(r"cores = Larger.*", host)).replace("plan.", ""),
            arguments=", ".join([*names[:-1], "host.Constant(tiling)"]),
        )
        if "TryPlanning(context, platform" not in host:  # The 310P's cores cannot meet.
            plan = f"op_host/{stem}_plan.h"
            files[plan] = files[plan].replace("plan = {};", "plan = {}, cores = 1;")
        return {
            path: re.sub(without, "", text) if without else text for path, text in files.items()
        }

    monkeypatch.setattr(runner, "shared_sources", sources)
