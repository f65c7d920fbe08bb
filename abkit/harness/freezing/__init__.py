"""Freeze an experiment's design in its plan, and notice when anything in it changes."""
