"""Screen a team's history: where its money went, what could be saved at most, and what is worth testing."""
