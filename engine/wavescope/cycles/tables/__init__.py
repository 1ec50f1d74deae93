"""A profile as rows: statistics, the timeline's lanes, and Arrow tables."""
