"""Profiling and improving a program, as stored runs."""
