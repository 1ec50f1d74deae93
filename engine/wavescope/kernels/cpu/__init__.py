"""Multi-threaded fp32 tile kernels, generated as LLVM vector code. Cores play the SMs."""
