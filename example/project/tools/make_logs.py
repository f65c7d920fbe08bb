"""Write the logs of one night, the same each time."""

import random
from pathlib import Path

# Each log's name, what it lists, how many lines it has, and the line where the trouble starts.
LOGS = [
    ("orders", "order", 110, 41),
    ("sync", "batch", 130, 124),
    ("billing", "invoice", 90, 85),
    ("returns", "parcel", 120, 113),
    ("import", "row", 100, 62),
    ("backup", "table", 140, 133),
    ("emails", "message", 80, 74),
    ("search", "query", 150, 146),
    ("payments", "charge", 100, 28),
    ("printing", "job", 70, 66),
    ("audit", "entry", 120, 111),
    ("delivery", "route", 90, 83),
]

chance = random.Random(7)
Path("logs").mkdir(exist_ok=True)
for name, word, lines, culprit in LOGS:
    log = []
    for number in range(lines):
        event = f"INFO {word} {7000 + number} done in {chance.randint(20, 90)} ms"
        if number == culprit:
            event = f"ERROR {word} {7000 + number} deadlocked"
        elif number > culprit and number % 4 == 0:
            event = f"WARN {word} {7000 + number} waited for a lock"
        log.append(f"02:{number // 60:02}:{number % 60:02} {event}\n")
    Path(f"logs/{name}.log").write_text("".join(log))
