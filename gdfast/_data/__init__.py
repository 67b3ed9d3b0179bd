"""Input checks, and sums over rows wherever those rows are stored."""
