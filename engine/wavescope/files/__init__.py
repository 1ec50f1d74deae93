"""Users' tables, archives and file names, for every engine."""
