"""Tables of runs: results.csv, and the files and DataFrames that users bring."""
