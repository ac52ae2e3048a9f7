"""Trying a program: seeded inputs, a timed run, and the comparison with the reference."""
