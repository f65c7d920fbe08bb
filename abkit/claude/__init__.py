"""All that is known of Claude Code: its flags, who pays, its stream of events and its prices."""
