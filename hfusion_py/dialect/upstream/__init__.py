"""The dialects that HFusion programs mix in, from MLIR, from the vendor and from exporters.

Where xDSL has an op of the same name, the module's docstring says whether we use it, and if not,
what it lacks.
"""
