"""Run an experiment on the workers of a Dask cluster."""
