"""The Variants page, and the reports of searches."""
