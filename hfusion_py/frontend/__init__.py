"""The ways from Python to a module: a neutral `builder`, and `numpy` tracing and formulas on it."""
