"""What a run returns, and its predictions."""
