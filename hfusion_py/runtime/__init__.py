"""What a compiled program does when it is called.

Start with `program.py`, which checks the arguments. `host.py` then runs the host function, and
reaches a backend's kernels through the three callables in `launches.py`.
"""
