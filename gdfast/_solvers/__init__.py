"""Solvers, each a generator of epochs, and the driver that follows them."""
