"""Weighted shapes from a profiler trace or from a model's config."""
