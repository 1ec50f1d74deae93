"""Rewrites that keep a subgraph's meaning. `catalogue.py` lists them."""
