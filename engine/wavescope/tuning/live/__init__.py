"""Tuning on a live device: choose what to time, check it, and time it."""
