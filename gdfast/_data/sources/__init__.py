"""Where the blocks of a pass come from."""
