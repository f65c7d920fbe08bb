"""Put a comparison into words: why, what to do next, and what weakens it."""
