"""Tuning vLLM's own fused-MoE kernel: config.json -> layer -> search -> the file that vLLM loads."""
