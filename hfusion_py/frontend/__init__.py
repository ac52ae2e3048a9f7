"""Python tracing and the formula language."""
