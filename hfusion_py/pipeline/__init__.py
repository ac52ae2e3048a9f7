"""The passes by name, and the one pipeline that a program takes through them.

Start with `PIPELINE` in `table.py`. `manager.py` runs passes, and `syntax.py` parses `-p`.
"""
