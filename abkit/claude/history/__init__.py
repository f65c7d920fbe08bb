"""Read Claude Code's history logs. No module outside this package knows their lines.

`files` finds the logs, `lines` decodes one, and `fold` turns its lines into turns, with the help of `attachments`.
"""
