"""The passes from tensor IR to tensor IR, and what all passes are written with."""
