"""What can be tuned live: the built-in kernels and a user's own."""
