"""The outside programs: install them, compile a design and simulate it."""
