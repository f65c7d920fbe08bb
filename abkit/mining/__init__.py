"""Draft tasks from git history."""
