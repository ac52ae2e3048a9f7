"""What can be known of a program without running it: sizes, accesses and reduction bodies."""
