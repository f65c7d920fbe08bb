"""The free checks: that each arm does what it claims, and that each task can tell a fix from no fix."""
