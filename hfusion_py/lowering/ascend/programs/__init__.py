"""Lowers a *program*: a Triton kernel, or any function with loops or views of memory.

Its author has chosen its tiles, so a core runs the whole function. Its tensors stay in UB, and its
scalars and control flow go to the scalar unit. Between its accesses, it is fused and legalized as
any other function is, into kernels that are marked `local`.

    fit.py      the pass before fusion: gives the accesses shapes that the DMA moves, with
                boxes.py and atomics.py; scalars.py says which scalars need the vector unit
    arrays.py   after legalization: which tensors share an array in UB, and a queue's buffer
    kernels.py  a local kernel's tile, and how it reaches those arrays
    memory.py   shares UB among all of them
    convert.py  the pass that writes one `ascend.kernel`; accesses.py writes its loads and stores,
                builder.py its local kernels, and host.py what is left of the function
"""
