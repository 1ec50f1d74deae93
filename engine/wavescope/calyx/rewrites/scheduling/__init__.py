"""Turn dynamic control into static schedules, with independent steps in the same cycle."""
