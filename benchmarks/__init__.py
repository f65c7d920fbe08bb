"""Measure what the docs claim. `make bench` runs these, and fails if a target is missed."""
