"""Graph variants, after DyPARS: search rewrites of a model once, and switch between them by shape."""
