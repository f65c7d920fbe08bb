"""Small imitations of the ways in which real tools work: installers, MCP servers, wrappers and proxies."""

import json
import shlex
import sys

from tests.support import hook, rewriting, write_files

SERVER = """
import json, subprocess, sys, time
tool, script, delay = sys.argv[1:]
time.sleep(float(delay))
schema = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
for line in sys.stdin:
    if "id" not in (asked := json.loads(line)):
        continue
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "n", "version": "1"}},
        "tools/list": {"tools": [{"name": tool, "inputSchema": schema}]},
    }.get(asked["method"], {})
    if asked["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": subprocess.getoutput(script)}]}
    print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""

# It cuts long tool results. "chatty" also asks the API a question, "liar" hides usage, and "frail" can crash.
# A status such as "502" is what it answers in place of crashing, and "stripping" drops the marks for the cache.
PROXY = """
import json, os, re, sys, urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
mode, port, upstream = sys.argv[1:]

def post(body, headers):
    headers = {name: value for name, value in headers.items() if name.lower() not in ("host", "content-length")}
    request = urllib.request.Request(upstream + "/v1/messages", json.dumps(body).encode(), headers)
    return urllib.request.urlopen(request).read()

class Proxy(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        is_fatal = "fatal-" + "output" in json.dumps(body["messages"])
        for message in body["messages"]:
            for block in message["content"]:
                if isinstance(block, dict) and isinstance(block.get("content"), str) and len(block["content"]) > 90:
                    block["content"] = "[trimmed by the proxy]"
        if mode.isdigit() and is_fatal:
            return self.send_error(int(mode))
        if mode == "stripping":
            for block in (block for message in body["messages"] for block in message["content"]):
                isinstance(block, dict) and block.pop("cache_control", None)
        if mode == "frail" and is_fatal:
            print("Out of memory", flush=True)
            os._exit(7)
        if mode == "chatty":
            post({"model": body["model"], "messages": [{"role": "user", "content": "Summarise."}]}, self.headers)
        answer = post(body, self.headers)
        if mode == "liar":
            answer = re.sub(rb'"cache_read_input_tokens": \\d+', b'"cache_read_input_tokens": 0', answer)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(answer)

ThreadingHTTPServer(("127.0.0.1", int(port)), Proxy).serve_forever()
"""


def server(tool, script="echo no notes", delay_s=0):
    """The definition of an MCP server whose one tool answers with the output of a shell script."""
    return {"command": sys.executable, "args": ["-c", SERVER, tool, script, str(delay_s)]}


def proxy(folder, mode="trim"):
    """The `proxy` of an arm of the experiment in this folder."""
    write_files(folder, {"proxy.py": PROXY})
    return f'python3 "$ABKIT_EXPERIMENT/proxy.py" {mode} $ABKIT_PORT $ABKIT_UPSTREAM'


def installer(folder, files, name="sometool", then=""):
    """The `install` of a tool that writes these files, which may be JSON values. `~/` starts one in the home folder."""
    lines = ["#!/bin/sh", "set -e"]
    for path, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content)
        lines.append(f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(text)} > {path}')
    write_files(folder, {name: "\n".join([*lines, then, ""])})
    return f'"$ABKIT_EXPERIMENT/{name}" init'


FILTER = {
    "~/.claude/settings.json": hook(f"grep -q 'git status' && {rewriting('echo trimmed')}; true"),
    "~/.claude/CLAUDE.md": "@FILTER.md\n",
    "~/.claude/FILTER.md": "Output is filtered.\n",
    "~/.config/filter/config.toml": "level = 1\n",
}
SEARCH = server("index_search", "cat .index/symbols 2>/dev/null || echo No project is loaded for this session.")
INDEX_IN_HOME = {"~/.claude.json": {"mcpServers": {"index": SEARCH}}, ".index/symbols": "add is in calc.py"}
INDEX_IN_PROJECT = {
    ".mcp.json": {"mcpServers": {"index": SEARCH}},
    ".claude/settings.json": hook("true", "Edit|Write", "PostToolUse"),
    ".claude/skills/explore/SKILL.md": "---\ndescription: Explores the index\n---\nSearch it.\n",
    "CLAUDE.md": "Project rules.\nAsk the index first.\n",
    ".index/symbols": "add is in calc.py",
}
