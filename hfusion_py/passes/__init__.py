"""The passes, each usable alone."""
