"""Start commands under supervision, in the sandbox, with a home folder of their own."""
