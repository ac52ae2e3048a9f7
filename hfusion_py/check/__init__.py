"""What `hfusion run` does with a program: seeded inputs, timing, and `--check`."""
