"""Shapes and configs as a grid size and a loop count, and the GPUs that run them."""
