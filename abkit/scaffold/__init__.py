"""Set a team up: lay the kit, mine tasks from history, and write follow-up experiments."""
