"""One module a family of buses. Each lists its kinds in `PROTOCOLS`, and is found by being here."""
