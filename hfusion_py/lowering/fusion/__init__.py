"""Fusion: which ops share a kernel. `fuse.py` is the pass, and the place to start.

plan.py       visits the ops from last to first, and puts each in a kernel or in memory
placement.py  whether a kernel can compute an op at the place where it reads the result
merge.py      whether two kernels can share one iteration space
costs.py      whether recomputing a value is cheaper than storing it
graph.py      the kernels being planned, and the order that they must keep
"""
