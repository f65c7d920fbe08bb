"""Write the logs of one night, the same each time."""

import random
from pathlib import Path

chance = random.Random(7)
Path("logs").mkdir(exist_ok=True)
for name, word, lines, culprit in (("orders", "order", 110, 41), ("sync", "batch", 130, 124)):
    log = []
    for number in range(lines):
        event = f"INFO {word} {7000 + number} done in {chance.randint(20, 90)} ms"
        if number == culprit:
            event = f"ERROR {word} {7000 + number} deadlocked"
        elif number > culprit and number % 4 == 0:
            event = f"WARN {word} {7000 + number} waited for a lock"
        log.append(f"02:{number // 60:02}:{number % 60:02} {event}\n")
    Path(f"logs/{name}.log").write_text("".join(log))
