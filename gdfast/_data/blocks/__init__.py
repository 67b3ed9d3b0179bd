"""Rows in memory, with one class for each storage."""
