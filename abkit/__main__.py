"""`python -m abkit` is the `abkit` command."""

from abkit.cli import main

main()
