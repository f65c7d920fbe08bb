"""Decide what to run, hold the budget, and store the results. Workers do the running."""
