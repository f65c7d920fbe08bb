import pandas as pd
import pytest

import abkit
from abkit.analysis.cost_split import Account, Charge, UsualSizes, accounts, pairs_of
from abkit.analysis.power import ceiling
from abkit.claude.records import Request, Transcript
from abkit.claude.stream import parse
from abkit.experiment.table import tidy
from tests.logs import answer, call, prose
from tests.scripted import scripted_run
from tests.support import assistant, made_up_runs, result, write_events

STEPS = [("pytest", "x" * 8000, False), ("git status", "clean", False), ("ls", "a", False)]


def test_a_result_is_written_once_and_read_at_every_later_turn(tmp_path):
    run = scripted_run(tmp_path / "run", STEPS)
    assert run.charges[0].usd == pytest.approx(2000 * (2.5 + 2 * 0.1) / 1e6, rel=0.03)
    assert run.unexplained == pytest.approx(0, abs=1e-9)


def test_a_cache_miss_is_priced_and_still_adds_up(tmp_path):
    kept, missed = scripted_run(tmp_path / "run", STEPS), scripted_run(tmp_path / "run", STEPS, expire_at=2)
    assert (kept.misses, missed.misses) == (0, 1)
    assert missed.miss_usd == pytest.approx(missed.total - kept.total, rel=0.01)
    assert missed.unexplained == pytest.approx(0, abs=1e-9)


def test_the_ceiling_is_what_removing_all_output_really_saves(tmp_path):
    full, silent = (
        scripted_run(tmp_path / "run", STEPS),
        scripted_run(tmp_path / "run", [(s[0], "", False) for s in STEPS]),
    )
    assert ceiling([full]).bash_output == pytest.approx(1 - silent.total / full.total, abs=0.02)


def test_each_request_is_priced_by_its_own_context():
    requests = [Request(thread, "claude-haiku-5-5", input=tokens) for thread, tokens in (("", 50_000), ("x", 200_000))]
    assert accounts([Transcript(requests=requests)])[0].prompt == pytest.approx(0.05 * 0.1 + 0.2 * 0.5)


def test_a_long_command_is_kept_whole(tmp_path):
    command = "pytest " + "tests/test_export.py " * 30
    assert scripted_run(tmp_path / "run", [(command, "ok", False)]).charges[0].command == command


READ, WRITE, OUTPUT = 0.1e-6, 2.5e-6, 10e-6  # dollars a token
PROMPT, SUMMARY = 10_000, 1000
COMPACTED = {"type": "system", "subtype": "compact_boundary"}


def write_conversation(paths, result_tokens=8000, between=None):
    """Write one run to each path, of a call and a reply, and return their costs."""
    context, costs = 0, []
    for path in paths:
        events, usd, output, cached = [], 0, 30, context
        start = context + 100 if context else PROMPT
        if context and between == "/compact":
            events, usd, output = [COMPACTED], context * READ, output + SUMMARY
            start, cached = PROMPT + SUMMARY, PROMPT
        elif between == "/clear":
            start, cached = PROMPT, 0
        context = start + 20 + result_tokens
        first = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": start - cached}
        second = {"cache_read_input_tokens": start, "cache_creation_input_tokens": context - start}
        usd += (cached + start) * READ + (context - cached) * WRITE + output * OUTPUT
        events += [assistant("m1", [call("c", command="pytest".ljust(55))], **first)]
        events += [answer("c", "x" * int(3.5 * result_tokens)), assistant("m2", [prose(35)], **second)]
        write_events(path, *events, result(total_cost_usd=usd, usage={"output_tokens": output}))
        costs.append(usd)
    return costs


def conversation(folder, between=None):
    paths = [folder / str(step) for step in range(3)]
    write_conversation(paths, between=between)
    return accounts([parse(path) for path in paths], is_cleared=between == "/clear")


def test_what_earlier_steps_left_is_charged_to_its_cause_and_not_to_the_fixed_prompt(tmp_path):
    first, second, third = runs = conversation(tmp_path)
    assert third.prompt == pytest.approx(2 * PROMPT * READ, rel=0.15) and third.prompt_tokens == PROMPT
    assert second.parts["bash"] == pytest.approx(8000 * (WRITE + 2 * READ), rel=0.01)
    assert first.charges[0].usd == pytest.approx(8020 * (WRITE + 4 * READ), rel=0.01)
    assert [(run.unexplained, run.misses) for run in runs] == [(pytest.approx(0, abs=1e-9), 0)] * 3


def test_nothing_is_carried_past_a_clear(tmp_path):
    first, _, third = conversation(tmp_path, "/clear")
    assert third.parts == pytest.approx(first.parts) and third.misses == 0


def test_a_compactions_unseen_request_is_neither_unexplained_nor_the_models_output(tmp_path):
    first, second, _ = conversation(tmp_path, "/compact")
    assert second.compaction > 18_020 * READ + SUMMARY * OUTPUT and second.unexplained == pytest.approx(0, abs=1e-9)
    assert second.output == pytest.approx(first.output, rel=0.05)


def write_experiment(folder, **treatment):
    rows = []
    for name in "abcd":
        for arm, options in (("A", {}), ("B", treatment)):
            paths = [folder / "raw" / f"{name}{step}-1-{arm}.jsonl" for step in (1, 2, 3)]
            for step, usd in enumerate(write_conversation(paths, **options), 1):
                rows.append((f"{name}{step}", 1, arm, usd, 1, name, step))
    columns = ["task", "rep", "cond", "cost_usd", "ok", "conversation", "step"]
    pd.DataFrame(rows[::-1], columns=columns).to_csv(folder / "results.csv", index=False)
    return folder


def test_all_that_a_filter_saves_in_later_steps_is_put_down_to_its_commands(tmp_path):
    split = abkit.Results(write_experiment(tmp_path, result_tokens=2000)).compare().cost_split.set_index("part")
    assert split["change"]["Bash: tests"] == pytest.approx(split["change"].sum(), rel=0.01)


def test_a_step_after_a_missing_transcript_is_not_split(tmp_path):
    (write_experiment(tmp_path) / "raw" / "a2-1-A.jsonl").unlink()
    runs = abkit.load(tmp_path)
    assert set(runs.loc[runs["prompt_usd"].isna(), "task"]) == {"a2", "a3"}


@pytest.mark.slow
def test_the_report_draws_conversations_only_where_there_are_some(tmp_path):
    page = abkit.Report(write_experiment(tmp_path, between="/compact")).why().body
    assert "At prompt 3 of a conversation, the mean context reaches 34,260 tokens with A and 19,020 with B" in page
    assert "0 times with A and 8 times with B" in page and "Compaction" in page and "prices.toml" not in page
    table = pd.read_csv(tmp_path / "results.csv")
    table.assign(conversation=table["task"], step=1).to_csv(tmp_path / "results.csv", index=False)
    assert "of a conversation" not in abkit.Report(tmp_path).why().body


def charge(command, tokens, family="tests"):
    return Charge("Bash", family, command, filtered=False, cut=False, result_tokens=tokens)


def test_only_pairs_with_both_transcripts_count_and_each_keeps_its_grades():
    runs = tidy(made_up_runs(tasks=1, reps=2, ok=lambda task, rep, arm: arm == "A"))
    accounts = {("t0", 1, "A"): Account(1), ("t0", 2, "A"): Account(2), ("t0", 2, "B"): Account(3)}
    (pair,) = pairs_of(runs, ("A", "B"), accounts)
    assert (pair.rep, pair.baseline.total, pair.treatment.total) == (2, 2, 3)
    assert (pair.baseline_passed, pair.treatment_passed) == (True, False)


def test_the_usual_size_comes_from_the_most_similar_calls():
    calls = [charge("pytest a", 100), charge("pytest b", 300), charge("npm test", 800)]
    sizes = UsualSizes([("t", Account(1, charges=calls))])
    assert sizes.tokens("t", charge("pytest a", 5)) == 100
    assert sizes.tokens("t", charge("pytest c", 5)) == 200
    assert sizes.tokens("another", charge("pytest a", 5)) == 400
    assert sizes.tokens("t", charge("git diff", 5, family="git")) == 5
