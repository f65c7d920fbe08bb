from datetime import date

from abkit.scaffold.mining.choice import best
from abkit.scaffold.mining.commits import Commit


def change(subject, year, lines):
    return Commit("sha", "parent", False, date(year, 1, 1), subject, "", ["tests/a.py"], ["a.py"], lines, [])


def test_recent_fixes_come_first_in_mixed_sizes_and_upkeep_comes_last():
    commits = [
        change("Deprecate a", 2025, 5),
        change("Fix small", 2025, 2),
        change("Fix small again", 2025, 3),
        change("Add large", 2024, 200),
        change("Fix old medium", 2019, 30),
    ]
    kept = []
    while commits:
        kept.append(best(commits, kept, date(2025, 6, 1)))
        commits.remove(kept[-1])
    order = ["Fix small", "Add large", "Fix small again", "Fix old medium", "Deprecate a"]
    assert [each.subject for each in kept] == order
