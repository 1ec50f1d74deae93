"""The exported picker. `source` joins the other modules into one file, so they use the standard library."""
