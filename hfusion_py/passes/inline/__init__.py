"""Inlines calls, constant globals and marks."""
