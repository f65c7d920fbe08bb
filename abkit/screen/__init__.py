"""The screen: where a team's money went, and what is worth testing, from Claude Code's own logs.

Its way is `files` to `logs` to `slicing` to `spend` to `findings`. Logs are found, read as turns, and summed into the
slices of a `summary`, which is safe to share. Those and other people's summaries are joined into a team's spending.
`levers` and `change` draw conclusions from that, `history` and `page` show them, and `bill` applies them to an
experiment.
"""
