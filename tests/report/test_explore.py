import html
import json
import re
import shutil

import pytest

import abkit
from abkit.display import dollars
from abkit.experiment.tasks import read_task
from tests.support import EXAMPLE, ROOT, write_events


@pytest.mark.slow
def test_the_views_follow_the_controls():
    explorer = abkit.Explorer(EXAMPLE)
    controls, view = explorer.figures().children
    dropdowns, tasks = controls.children
    metric, baseline, treatment = dropdowns.children
    choice, pair = explorer.pair().children
    metric.label = "Re-runs"
    assert "discount-rounding" in view.value and len(choice.options) == 36
    tasks.value = ["stuck-orders"]
    assert "Re-runs per success" in view.value and "discount-rounding" not in view.value
    assert len(choice.options) == 1 and pair.value.count("cat logs/orders.log") >= 2
    treatment.value = baseline.value
    assert "Choose two different arms" in view.value


@pytest.mark.slow
def test_a_rise_from_nothing_is_shown_as_one():
    controls, view = abkit.Explorer(EXAMPLE).figures().children
    controls.children[0].children[0].label = "Re-runs"
    assert re.search(r"stuck-orders[^;]*from 0 to 1 a run", view.value)


def test_the_pair_has_its_prompt_whole_calls_and_answers_and_their_costs(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "data" / "example")
    shutil.copytree(ROOT / "tasks", tmp_path / "tasks")
    transcript = folder / "raw" / "stuck-sync-1-trim.jsonl"
    events = [json.loads(line) for line in transcript.read_text().splitlines()]
    long = "x" * 9000
    for block in (block for event in events for block in event.get("message", {}).get("content", ())):
        match block["type"]:
            case "tool_use":
                block["input"]["command"] = f"echo {long} <command's end"
            case "tool_result":
                block["content"] = f"{long} result's end"
            case "text":
                block["text"] = f"{long} answer's end"
    write_events(transcript, *events)
    choice, view = abkit.Explorer(folder).pair().children
    choice.value = ("stuck-sync", 1)
    shown = html.unescape(view.value)
    assert all(f"{part}'s end" in shown for part in ("command", "result", "answer")) and "<command" not in view.value
    assert read_task(ROOT / "tasks" / "stuck-sync.md").prompt in shown
    costs = abkit.Results(folder).calls.query("task == 'stuck-sync' and rep == 1")["cost_usd"]
    assert sorted(re.findall(r'"soft">(\$[\d.]+), ', shown)) == sorted(map(dollars, costs))
