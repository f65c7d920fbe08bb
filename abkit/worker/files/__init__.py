"""The files that an agent works on: built from the repository, restored, protected and kept."""
