"""What is minimised: the data as prepared for a solver, a loss and a penalty."""
