"""CANN's headers, by the model's that stand for them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hfusion_py.simulator.compiler import INCLUDE_DIR


class Side(NamedTuple):
    """CANN builds an operator's kernel and its host with different compilers and headers."""

    prelude: str
    """Comes before every file, and is precompiled."""
    named: Mapping[str, str]
    """Headers that the prelude does not cover: the model's, and CANN's names for them."""
    covered: str
    """A pattern for the names of all CANN's other headers, which the prelude stands for."""

    def stand_ins(self) -> dict[str, str]:
        return {
            name: "".join(f'#include "{INCLUDE_DIR / real}"\n' for real in reals.split())
            for reals, names in self.named.items()
            for name in names.split()
        }

    def stand_in(self, name: str) -> str | None:
        """The text for a header that no folder has, if it is CANN's."""
        if kernel := re.fullmatch(r"aclrtlaunch_(\w+)\.h", name):
            return f'#pragma once\n#include "acl/acl.h"\nNPU_MODEL_LAUNCHER({kernel[1]})\n'
        if re.fullmatch(r"(tiling|lib|adv_api)/.*_tiling\.h", name):
            return '#include "tiling/tiling_api.h"\n'
        return "" if re.fullmatch(self.covered, name) else None


def _in_opbase(*names: str) -> str:
    """Its headers are found from three folders."""
    return " ".join(
        f"{root}{name}" for name in names for root in ("", "op_host/", "op_common/op_host/")
    )


_SHARED = {
    "user/tiling/tiling_api.h": "tiling_api.h tiling/tiling_api.h",
    "user/template_keys.h": """ascendc/host_api/tiling/template_argument.h
        tiling/template_argument.h utils/tiling/template_argument.h""",
}
_PLATFORM = """tiling/platform/platform_ascendc.h platform/platform_ascendc.h platform_ascendc.h
    utils/tiling/platform/platform_ascendc.h"""
_FRAMEWORK = r"(register|exe_graph|runtime|graph|platform|kernel_tiling)/.*"

KERNEL = Side(
    "user/prelude.h",
    {
        **_SHARED,
        "user/tiling/tiling_api.h": f"{_SHARED['user/tiling/tiling_api.h']} {_PLATFORM}",
        "": "kernel_operator.h kernel_tiling/kernel_tiling.h",
        "user/acl/acl.h": "acl.h acl/acl.h acl/acl_rt.h acl/acl_base.h",
        "user/register/tilingdata_base.h": "register/tilingdata_base.h",
        "user/base_utilities.h": """op_kernel/math_util.h op_kernel/platform_util.h
            op_common/op_kernel/math_util.h op_common/op_kernel/platform_util.h""",
    },
    rf"{_FRAMEWORK}|(impl|lib|interface|(basic|adv|simt|micro)_api|dav_\w+|utils/(debug|std))/.*"
    r"|(kernel_(operator|struct|utils|(basic|vec|cube)_intf)\w*|cpu_debug_launch)\.h"
    r"|kernel_(common|type|tensor|tpipe|log|macros|event|reg)\.h|toolchain/slog\.h|log/log\.h",
)
HOST = Side(
    "host/prelude.h",
    {
        **_SHARED,
        "": f"""{_PLATFORM} securec.h register/op_def_registry.h register/op_impl_registry.h
            register/tilingdata_base.h graph/utils/type_utils.h platform/platform_infos_def.h
            exe_graph/runtime/tiling_context.h exe_graph/runtime/infer_shape_context.h""",
        "host/prototypes.h": "graph/operator_reg.h",
        "host/slog.h": """toolchain/slog.h slog.h base/alog_pub.h base/dlog_pub.h dlog_pub.h
            base/err_msg.h""",
        "host/log.h": "log/log.h op_common/log/log.h log/error_code.h",
        "host/arithmetic.h": _in_opbase("util/math_util.h"),
        "host/halves.h": _in_opbase("util/fp16.h", "util/bfloat16.h"),
        "host/shapes.h": _in_opbase(
            "util/shape_util.h",
            "util/const_util.h",
            *(f"infershape_{kind}_util.h" for kind in ("elewise", "broadcast", "reduce")),
        ),
        "host/tiling_base.h": _in_opbase(
            "util/platform_util.h", "tiling_base_util.h", "tiling_base_class.h"
        ),
    },
    rf"{_FRAMEWORK}|(aclnn/)?opdev/platform\.h",
)
