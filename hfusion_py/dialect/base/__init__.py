"""The base classes of ops, and the syntax and checks that several dialects share."""
