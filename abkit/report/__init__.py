"""Draw results: the report's sections, and the widgets of the notebooks."""
