"""What a compiled program does when it is called."""
