"""The blind review: what it shows, how it is changed, and its widget."""
