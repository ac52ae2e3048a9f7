"""State that a traced function reads from outside itself: globals, closures and attributes.

A compiled call runs none of the function's Python, so a trace is valid only while that state is
unchanged, and only if the function does not change it. `walk` finds the state, `guards` tests it,
`observer` follows its use while the function runs, and `session` applies all three to one trace.
"""
