"""A search as a stored run."""
