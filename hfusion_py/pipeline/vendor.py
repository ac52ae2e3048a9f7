"""What `bishengir-opt` has, so that a pass or an option that we lack is named as such."""

_HFUSION_PASSES = """
    add-ffts-addr auto-schedule-interpreter auto-vectorize auto-vectorize-interpreter
    auto-vectorize-v2 auto-vectorize-verifier cache-io cache-io-for-return-arg compose-multi-reduce
    constantize-tiling-data decompose decompose-multi drop-symbols
    eliminate-duplicate-funcs erase-auto-schedule flatten-ops fold-extract-insert-pair
    fold-symbolic-dim fold-unit-dims generalize generic-unroller hoist-tensor-empty
    infer-func-fusion-kind infer-out-shapes inline-brc legalize-bf16 legalize-bool legalize-fp8
    legalize-scalar merge-vf normalize-slice-ops outline-single-op pack-tiling-data
    pre-vectorization-fusion prepare-i1-nx1-for-vectorization pull-slice-into-vector-function
    recache-io remove-cache-io reorder-ops simplify-vf-arg tensor-results-to-out-params
    unfold-symbolic-dim uplift-while-to-for vectorize-ops wrap-host-func
"""
_OTHER_PASSES = """
    adapt-triton-kernel bishengir-compile bubble-pad-up bubble-up-extract-slice canonicalize-ext
    canonicalize-module canonicalize-tensor-reshape compose-collapse-expand convert-gpu-to-hfusion
    convert-hfusion-to-hivm convert-tensor-to-hivm convert-to-hivm-op convert-to-hivm-pipeline
    convert-torch-to-hfusion decompose-tensor-concat eliminate-empty-tensors erase-symbol
    fold-tensor-empty hacc-append-device-spec hacc-rename-func inline loop-invariant-code-motion
    lower-affine lower-for-cpu-runner-pipeline lower-hivm-pipeline normalize-tensor-ops
    one-shot-bufferize optimize-hivm-pipeline outline-vector-function print-ir print-op-stats
    propagate-reshape propagate-symbol remove-dead-values sccp strip-debuginfo symbol-dce
    trickle-concat-down vf-fusion
"""

PASSES = frozenset([*(f"hfusion-{n}" for n in _HFUSION_PASSES.split()), *_OTHER_PASSES.split()])

FAMILIES = tuple(
    f"{prefix}-"
    for prefix in (
        *("affine", "arith", "buffer", "convert", "execution-engine", "hivm", "linalg"),
        *("memref", "scf", "test", "torch", "transform", "triton"),
    )
)
"""How the names of its other passes begin."""

INSTEAD = {
    "hfusion-flatten-ops": "hfusion-fuse collapses contiguous axes",
    "hfusion-inline-brc": "hfusion-fuse reads a broadcast through a stride of 0",
    "hfusion-legalize-bf16": "vec-legalize computes bf16 in f32 where the target needs it",
    "hfusion-infer-func-fusion-kind": "hfusion-fuse-ops needs no fusion kind",
}

_SCHEDULE_OPTIONS = """
    block-dim cube-tiling-tuning enable-auto-multi-buffer enable-count-buffer-dma-opt
    enable-deterministic-computing=true enable-manage-host-resources enable-symbol-analysis
    external-tiling-func-path max-buffer-count-tuning
"""
_OPTIONS = {
    "hfusion-fuse-ops": """
        output-mode=multi multi-kernel=true max-horizontal-fusion-size=-1 always-inline=false
        move-out-to-param=false enable-symbol-analysis fusion-mode
    """,
    "hfusion-auto-schedule": _SCHEDULE_OPTIONS,
    "hfusion-normalize-ops": "enable-high-precision",
    "lower-hfusion-pipeline": f"""
        {_SCHEDULE_OPTIONS} enable-multi-kernel=true enable-ops-reorder enable-torch-compile=false
        enable-triton-kernel-compile=false
    """,
    "canonicalize": """
        disable-patterns enable-patterns max-iterations max-num-rewrites region-simplify
        test-convergence top-down
    """,
}


def options_of(name: str) -> dict[str, str]:
    """Maps each option of a vendor's pass to the value that matches our behaviour, or to ""."""
    return dict(word.partition("=")[::2] for word in _OPTIONS.get(name, "").split())
