"""What runs inside a worker of a cluster, and what the harness sends it. Nothing here imports Dask."""
