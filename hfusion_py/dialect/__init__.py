"""The tensor IR: its ops and attributes, and reading and printing it as MLIR text."""
