"""`vec-to-ascend`: writes a tiled `vec` kernel out as loops, queues, DMA and instructions."""
