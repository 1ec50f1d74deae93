"""Raise ATen nodes to the few operators that rules understand."""
