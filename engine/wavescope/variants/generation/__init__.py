"""Serve the calls that carry a key-value cache: a prompt, then one token at a time."""
