"""What can be known of a program without running it.

Start with `shapes.py` and `access.py`, on which fusion rests. `selection.py` and
`arg_reductions.py` recognise reduction bodies for `hfusion-convert`. `stages.py`, `ranges.py` and
`rounding.py` analyse `vec` kernels.
"""
