"""Preconditioned L-BFGS with a line search."""
