"""Builds the planned kernels as `vec`, and the host code that launches them.

Start with `host.py`, which calls `kernel.py` for each kernel. That orders its axes with
`layout.py`, and derives the streamed form with `sweeps.py`.
"""
