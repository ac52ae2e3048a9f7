"""`vec-to-ascend`: writes a tiled `vec` kernel out as loops, queues, DMA and instructions.

Start with `kernel.py`, the pass. It hands computing ops to `calls.py`, and loads and stores to
`transfers.py`.
"""
