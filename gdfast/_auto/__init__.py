"""The default solver: preconditioned descent with quasi-Newton memory."""
