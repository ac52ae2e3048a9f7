"""How a CPU walks a kernel.

For the numpy backend, `tiles` sizes its tiles. For native code, `specialize` is the way in: it has
`tasks` cut the space, `variants` choose the loops, and `rewrite` put the choices into the IR.
"""
