"""Kernel tuning: which tile config is fastest for this shape, and why."""
