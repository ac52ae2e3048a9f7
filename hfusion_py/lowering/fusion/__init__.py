"""Decides which ops share a kernel."""
