"""Calyx programs and their data files: syntax, parser and printer."""
