"""A small inventory library."""
