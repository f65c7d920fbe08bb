"""Pure functions from runs to frozen results. Nothing here reads or writes a file."""
