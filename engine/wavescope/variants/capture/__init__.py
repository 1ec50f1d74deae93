"""From a module to subgraphs that rules can rewrite, and the glue between them."""
