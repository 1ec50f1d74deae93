"""From a plan to a module that serves calls. Nothing here imports the search."""
