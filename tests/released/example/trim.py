"""A PreToolUse hook that keeps only the two ends of long output. FULL=1 before a command turns it off."""

import json
import re
import shlex
import subprocess
import sys

HEAD, TAIL = 2, 14

if sys.argv[1:] == ["--version"]:
    print("trim 1.0")
elif sys.argv[1:]:
    done = subprocess.run(sys.argv[1], shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    lines = done.stdout.splitlines()
    if len(lines) > HEAD + TAIL + 1:
        lines[HEAD:-TAIL] = [f"[{len(lines) - HEAD - TAIL} lines cut; put FULL=1 before the command to see them]"]
    print("\n".join(lines))
    sys.exit(done.returncode)
else:
    call = json.load(sys.stdin)["tool_input"]
    if re.match(r"(python3 -m unittest|cat|git (log|diff))\b", call["command"]):
        call["command"] = f'python3 "$ABKIT_EXPERIMENT/trim.py" {shlex.quote(call["command"])}'
        print(json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": call}}))
