"""What each element type, function and cast means. Knows numpy, not xDSL."""
