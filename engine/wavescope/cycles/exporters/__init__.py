"""A stored profile in the formats of other tools."""
