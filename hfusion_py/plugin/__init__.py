"""The `xdsl.universe` plugin. Every xDSL tool imports this, so all else is loaded on demand."""

from functools import partial
from importlib import import_module
from typing import Any

from xdsl.universe import Universe

# Only the names that xDSL lacks: a second `linalg` or `cse` would stop every xDSL tool.
DIALECTS = ("annotation", "ascend", "cpu", "hacc", "hfusion", "scope", "symbol", "vec")
PASSES = (
    "hfusion-set-target",
    "hfusion-desugar",
    "hfusion-import-triton",
    "hfusion-inline",
    "hfusion-bufferize",
    "hfusion-expand-sorts",
    "hfusion-rematerialize",
    "hfusion-convert",
    "hfusion-simplify",
    "hfusion-check-support",
    "hfusion-fit-programs",
    "hfusion-split-matmuls",
    "hfusion-move-to-device",
    "hfusion-check-sizes",
    "hfusion-sink-into-concats",
    "hfusion-fuse",
    "hfusion-to-vec",
    "vec-lower-host",
    "vec-fast-math",
    "vec-decompose",
    "vec-sum-columns",
    "vec-contract",
    "vec-place-operands",
    "vec-form-stages",
    "vec-outline-routines",
    "vec-merge-halos",
    "vec-select",
    "vec-assign-buffers",
    "vec-tile",
    "vec-to-ascend",
    "vec-programs-to-ascend",
    "ascend-group-launches",
    "ascend-place-barriers",
    "hfusion-promote-memrefs",
    "vec-legalize",
    "hfusion-downgrade-fp64",
    "hfusion-expand-extensions",
    "hfusion-fuse-ops",
    "vec-specialize",
    "vec-native-variant",
    "hfusion-form-accesses",
    "lower-hfusion-pipeline",
)


def _load(module: str, name: str) -> Any:
    return getattr(import_module(f"hfusion_py.{module}"), name)


def _make(module: str, function: str, name: str) -> Any:
    return _load(module, function)(name)


UNIVERSE = Universe(
    all_dialects={n: partial(_make, "dialect.context", "load_dialect", n) for n in DIALECTS},
    all_passes={n: partial(_make, "plugin.adapters", "adapted_pass", n) for n in PASSES},
    all_frontends={"hfusion": partial(_load, "plugin.adapters", "Reader")},
    all_targets={"hfusion": partial(_load, "plugin.adapters", "Writer")},
)
