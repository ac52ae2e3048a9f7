"""How large a program may be. Each limit is far above real use; past one, we refuse at once."""

MAX_SOURCE_BYTES = 64 << 20
MAX_OPS = 500_000
MAX_NESTING = 64
"""Regions, attributes and types inside one another."""
MAX_RANK = 32
MAX_ELEMENTS = 1 << 48
"""Of one tensor or memref."""
MAX_INTEGER_BITS = 128
MAX_CALL_DEPTH = 64
MAX_INLINED_OPS = 10_000_000
"""The ops that one call of a function runs, its callees' included."""
MAX_AFFINE_OPERATORS = 128
"""In one result of an affine map."""
MAX_ALIAS_GROWTH = 64 << 20
"""The characters that writing out every `#alias` and `!alias` would add to a file."""
