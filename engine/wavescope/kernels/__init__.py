"""Tile kernels: dense GEMM, grouped GEMM and attention, in Triton and for the CPU."""
