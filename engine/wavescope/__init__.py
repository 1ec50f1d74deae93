"""Wavescope: where an accelerator workload's time goes, and what to change."""
