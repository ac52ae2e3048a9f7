"""The passes from tensor IR to a target. Start with `fusion/fuse.py`, which makes the kernels.

`host.py` and `fast_math.py` then run for every target. `ascend/` selects a chip's instructions.
`tile.py` fits each kernel to fast memory, by the algorithms in `cpu/` or `ascend/`.
"""
