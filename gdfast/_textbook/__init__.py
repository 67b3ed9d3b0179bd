"""Batch, stochastic and mini-batch descent."""
