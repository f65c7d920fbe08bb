"""Turn what is stored into a table of runs."""
