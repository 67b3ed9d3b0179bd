"""Descent on a caller's own cost."""
