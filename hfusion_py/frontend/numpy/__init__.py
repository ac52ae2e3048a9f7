"""Tracing numpy code: its promotion, weak scalars, views and errors, on top of the builder."""
