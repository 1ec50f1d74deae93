"""Fused fp32 CPU operators that graph variants choose from, on the GEMM's code generator and threads."""
