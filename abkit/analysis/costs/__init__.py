"""Explain costs from transcripts. All of it is inferred, and none of it changes a verdict."""
