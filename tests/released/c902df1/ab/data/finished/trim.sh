#!/bin/sh
grep -q 'seq 300' && echo '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": {"command": "seq 3"}}}'
exit 0
