"""A scripted model for the example's tasks. It knows the fixes, but acts on what it is shown, and never on its arm."""

import random
import re
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass

from abkit.loopback.server import Conversation, Reply, ToolCall, bash

Steps = Generator[Reply, str, None]  # yields a reply, and is sent the result of its last call


@dataclass(frozen=True)
class Fix:
    tests: str
    edits: list[tuple[str, str, str]]  # file, old text, new text


FIXES = {
    "CSV export": Fix("export", [("export", "range(len(items) - 1)", "range(len(items))")]),
    "Fix the rounding": Fix(
        "pricing", [("pricing", "cents * (100 - percent) // 100", "(cents * (100 - percent) + 50) // 100")]
    ),
    "`reorder` command": Fix(
        "reorder",
        [
            ("items", "    quantity: int\n", "    quantity: int\n    minimum: int = 0\n"),
            (
                "store",
                "    def take(",
                "    def low(self):\n        return [s for s, i in self.items.items() if i.quantity <= "
                "i.minimum]\n\n    def take(",
            ),
            (
                "commands",
                "    raise ",
                '    if command == "reorder":\n        return ",".join(store.low())\n    raise ',
            ),
        ],
    ),
    "formats cents": Fix(
        "receipt",
        [
            ("money", "", 'def dollars(cents):\n    return f"{cents // 100}.{cents % 100:02}"\n'),
            ("receipt", "\n\ndef line", "\nfrom stockroom.money import dollars\n\n\ndef line"),
            ("receipt", "{item.cents // 100}.{item.cents % 100:02}", "{dollars(item.cents)}"),
            ("receipt", "{cents // 100}.{cents % 100:02}", "{dollars(cents)}"),
        ],
    ),
}


class ScriptedModel:
    def __init__(self, seed: int = 0) -> None:
        self.seed = seed
        self.seeds: dict[str, str] = {}  # by session
        self.runs: Counter[str] = Counter()

    def __call__(self, conversation: Conversation) -> Reply:
        """Replay the run from its start, so that a repeated request gets the same reply."""
        prompt, session = conversation.prompt, conversation.headers["x-claude-code-session-id"]
        if session not in self.seeds:
            self.runs[prompt] += 1
            self.seeds[session] = f"{self.seed} {prompt} {self.runs[prompt]}"
        chance = random.Random(self.seeds[session])
        if log := re.search(r"logs/\w+\.log", prompt):
            steps = investigate(log.group(), chance)
        elif fix := next((fix for words, fix in FIXES.items() if words in prompt), None):
            steps = change_code(fix, chance)
        else:
            return Reply("OK")
        reply = next(steps)
        for result in conversation.results:
            reply = steps.send(result.text)
        return reply


def change_code(fix: Fix, chance: random.Random) -> Steps:
    test = f"python3 -m unittest -v tests.test_{fix.tests}"
    if chance.random() < 0.4:
        yield Reply(calls=[bash("ls stockroom tests")])
    shown = yield Reply("Running the tests first.", [bash(test)])
    if not re.search(r"^(FAIL:|ERROR:|OK$)", shown, re.M):
        yield Reply("The failure was cut.", [bash(f"FULL=1 {test}")])
    if chance.random() < 0.3:
        yield Reply(calls=[_read(f"tests/test_{fix.tests}.py")])
    read = set()
    for module, old, new in fix.edits:
        path = f"stockroom/{module}.py"
        if old and path not in read:
            read.add(path)
            yield Reply(calls=[_read(path)])
        edit = ("Edit", {"file_path": path, "old_string": old, "new_string": new})
        yield Reply(calls=[edit if old else ("Write", {"file_path": path, "content": new})])
    yield Reply(calls=[bash(test)])
    yield Reply("Done, and the tests pass." + " The change is small and keeps the style." * chance.randrange(8))


def investigate(log: str, chance: random.Random) -> Steps:
    if chance.random() < 0.5:
        yield Reply(calls=[bash(f"wc -l {log}")])
    shown = yield Reply("Reading the log.", [bash(f"cat {log}")])
    if "ERROR" not in shown and chance.random() < 0.85:  # else it settles for what it can see
        shown = yield Reply("The start of the trouble was cut.", [bash(f"FULL=1 cat {log}")])
    found = re.search(r"ERROR \w+ (\d+)", shown) or re.search(r"WARN \w+ (\d+)", shown)
    answer = found[1] if found else "unknown"
    yield Reply(calls=[("Write", {"file_path": "ANSWER.txt", "content": f"{answer}\n"})])
    yield Reply(f"It was {answer}." + " Later entries waited for its lock." * chance.randrange(8))


def _read(path: str) -> ToolCall:
    return "Read", {"file_path": path}
