"""The steps of `abkit tasks mine`: find commits, choose among them, try them, and draft their prompts."""
