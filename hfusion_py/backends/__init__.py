"""What runs or prints the tiled vector IR."""
