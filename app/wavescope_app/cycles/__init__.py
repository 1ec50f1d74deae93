"""The Cycles page, and the reports of cycle profiles."""
