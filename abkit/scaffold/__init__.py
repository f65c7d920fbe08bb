"""Write files for the user: the kit, its presets, tasks mined from history, and follow-up experiments."""
