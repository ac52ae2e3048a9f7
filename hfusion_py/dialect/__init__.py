"""The IR: its ops and attributes, and reading and printing it as MLIR text.

The dialects, from input to output:

    hfusion/    The vendor's dialect. Start with `core.py`, which has its eight core ops.
    upstream/   The dialects that HFusion programs mix in: linalg, tensor, arith, scf and others.
    tile.py     Loads, stores and atomics between tensors and memory.
    vec/        Fused kernels, and the host ops that launch them.
    cpu.py      A kernel's schedule on the CPU.
    ascend/     A kernel as Ascend's loops, queues, transfers and instructions.

`base/` holds the classes that those ops derive from, and `asm/` the parser and the printer. The
other modules serve any op: types, effects, locations, the verifier and the builder.
"""
