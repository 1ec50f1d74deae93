"""Profiles as stored runs."""
