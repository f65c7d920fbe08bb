"""Run a hook, except on commands that start with a prefix in excluded.txt. Usage: gate.py HOOK_COMMAND"""

import json
import re
import subprocess
import sys
from pathlib import Path

event = sys.stdin.read()
command = str(json.loads(event).get("tool_input", {}).get("command", ""))
command = re.sub(r"\bgit( -[Cc] \S+| --no-pager)+", "git", command)
prefixes = Path(__file__).with_name("excluded.txt").read_text(encoding="utf-8").splitlines()
if not any(re.search(rf"(^|[;&|(]|=\S* | run ) *{re.escape(prefix)}(\s|$)", command) for prefix in prefixes if prefix):
    sys.exit(subprocess.run(sys.argv[1], shell=True, input=event, text=True).returncode)
