"""A loopback stand-in for the Messages API, so that the real CLI can run for free."""
