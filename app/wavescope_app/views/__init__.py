"""One page a file, served at that URL."""
