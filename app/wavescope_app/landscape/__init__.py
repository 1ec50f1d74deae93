"""The Landscape page, and the reports of tuning runs."""
