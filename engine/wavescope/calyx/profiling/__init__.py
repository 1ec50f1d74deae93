"""Add probes to a program, simulate it, and check that neither probes nor compiler changed it."""
