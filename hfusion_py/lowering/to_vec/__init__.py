"""Builds the planned kernels, and the host function that launches them."""
