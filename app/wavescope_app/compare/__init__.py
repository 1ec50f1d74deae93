"""The Compare page: two runs of one kind."""
