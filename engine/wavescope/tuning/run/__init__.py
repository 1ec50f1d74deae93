"""A tuning run in the store: its requests, tasks, queries and exports."""
