"""The passes from a fused `vec` kernel to the code of one Ascend core.

Start with `steps.py`, which says what makes a kernel legal for a chip. Then follow the passes:

    decompose.py   rewrites the ops that the chip lacks, by recipes such as those in floats.py
    operands.py    puts each operand in a layout that its instruction takes
    stages.py      orders the ops as loads, vector calls and stores
    select.py      names each op's instruction
    allocate.py    assigns slots in the unified buffer (UB); tiles.py then sizes the tile
    convert/       writes the loops, queues and DMA out in the `ascend` dialect
    barriers.py    orders the ops that touch the same memory

`pipeline/table.py` has the whole order, and docs/internals/ascend.md the reasons.
"""
