"""Triton tile kernels, and what a compiled kernel takes from an SM."""
