"""The Overview page: every run, the job queue, and what this machine can do."""
