"""Collect on a Dask cluster: admit its workers, hand them pairs, and keep the books right when one goes away."""
