"""From stored runs to a verdict, with its tables and its words. Nothing here writes a file."""
