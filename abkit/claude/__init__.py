"""All that is known of Claude Code: its flags, who pays, its stream of events, its prices and its stand-in."""
