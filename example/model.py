"""A scripted model for the example's tasks. It knows the fixes, but acts on what it is shown, and never on its arm."""

import random
import re
from collections import Counter
from collections.abc import Generator

from abkit.claude.stand_in import ModelInput, Reply, ToolCall, bash

Steps = Generator[Reply, str, None]  # yields a reply, and is sent the result of its last call

# What each function should return, by module.
FIXES = {
    "pricing": {
        "discounted": "(cents * 90 + 50) // 100",
        "with_tax": "cents * 120 // 100",
        "deposit": "(cents + 1) // 2",
        "refund": "max(cents - 200, 0)",
        "shipping": "0 if cents >= 5000 else 495",
        "points": "cents // 100 * (2 if cents >= 10000 else 1)",
        "card_fee": "min(cents // 50, 300)",
        "cash_total": "(cents + 2) // 5 * 5",
    },
    "stock": {
        "boxes": "(items + 11) // 12",
        "is_low": "items <= 5",
        "free_places": "max(40 - items, 0)",
        "aisle": "(shelf - 1) // 10 + 1",
        "to_order": "max(40 - items, 6)",
        "to_inspect": "max(items // 20, 1)",
        "days_to_ship": "5 if items > 100 else 2",
        "for_sale": "max(items - 1, 0)",
    },
    "labels": {
        "price": 'f"{cents // 100}.{cents % 100:02}"',
        "quantity": '"1 item" if items == 1 else f"{items} items"',
        "weight": 'f"{grams / 1000} kg"',
        "pickup_time": 'f"{hour % 12 or 12}:00"',
        "sku": 'f"S{number:05}"',
        "availability": 'f"{items} left" if items else "Sold out"',
        "total": 'f"${dollars:,}"',
        "badge": '"99+" if orders > 99 else str(orders)',
    },
}
MODULES = {function: module for module, functions in FIXES.items() for function in functions}
# Ways to write the same fix, so that two runs of a task leave different diffs.
STYLES = (
    "    return {fix}",
    "    result = {fix}\n    return result",
    "    # Was: {old}\n    return {fix}",
    '    """See tests/test_{module}.py for an example."""\n    return {fix}',
)


class ScriptedModel:
    def __init__(self, seed: int = 0) -> None:
        self.seed = seed
        self.seeds: dict[str, str] = {}  # by session
        self.runs: Counter[str] = Counter()

    def __call__(self, request: ModelInput) -> Reply:
        """Replay the run from its start, so that a repeated request gets the same reply."""
        prompt, session = request.prompt, request.headers["x-claude-code-session-id"]
        if session not in self.seeds:
            self.runs[prompt] += 1
            self.seeds[session] = f"{self.seed} {prompt} {self.runs[prompt]}"
        chance = random.Random(self.seeds[session])
        if log := re.search(r"logs/\w+\.log", prompt):
            steps = investigate(log.group(), chance)
        elif function := next((name for name in MODULES if f"`{name}`" in prompt), None):
            steps = change_code(function, chance)
        else:
            return Reply("OK")
        reply = next(steps)
        for result in request.results:
            reply = steps.send(result.text)
        return reply


def change_code(function: str, chance: random.Random) -> Steps:
    module = MODULES[function]
    path, test = f"stockroom/{module}.py", f"python3 -m unittest -v tests.test_{module}.{function}"
    if chance.random() < 0.4:
        yield Reply(calls=[bash("ls stockroom tests")])
    shown = yield Reply("Running the tests first.", [bash(test)])
    if not re.search(r"^(FAIL:|ERROR:|OK$)", shown, re.M):
        yield Reply("The failure was cut.", [bash(f"FULL=1 {test}")])
    if chance.random() < 0.3:
        yield Reply(calls=[_read(f"tests/test_{module}.py")])
    source = yield Reply(calls=[_read(path)])
    heading, old = re.findall(rf"(def {function}\(\w+\):)\n.*?return (.*)", source)[0]
    body = chance.choice(STYLES).format(fix=FIXES[module][function], old=old, module=module)
    edit = {"file_path": path, "old_string": f"{heading}\n    return {old}", "new_string": f"{heading}\n{body}"}
    yield Reply(calls=[("Edit", edit)])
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
