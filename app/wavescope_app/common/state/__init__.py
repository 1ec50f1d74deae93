"""Keep a browser tab and its session in step, so that nothing typed or chosen is lost."""
