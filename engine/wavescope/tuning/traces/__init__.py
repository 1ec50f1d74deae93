"""From a `torch.profiler` trace to its kernels' waves, and what to change."""
