"""Cycle profiling: from a waveform to what a design does in each cycle."""
