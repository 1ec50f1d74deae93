"""Other tools' timing files, each read into one table."""
