"""The public tables. Every figure and table of the report is drawn from one of them."""
