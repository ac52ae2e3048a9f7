"""From `vec` to the `vec` that an Ascend core can do, with its buffers and tile."""
