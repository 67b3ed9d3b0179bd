"""The public functions: each checks its keywords, runs a solver and makes the result."""
