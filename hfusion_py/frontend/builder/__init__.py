"""Builds a function of tensor IR, by no library's rules. A front end promotes operands itself."""
