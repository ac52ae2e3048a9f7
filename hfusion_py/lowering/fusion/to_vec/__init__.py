"""Builds the planned kernels as `vec`, and the host code that launches them."""
