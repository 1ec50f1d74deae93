"""The Wavescope dashboard. Not a public API."""
