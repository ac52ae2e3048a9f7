"""From tensor IR to the vector IR."""
