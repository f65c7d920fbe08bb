"""The screen: where a team's money went, what is worth testing, and whether the bill fell."""
