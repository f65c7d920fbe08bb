import shutil
from types import ModuleType

import pytest
from IPython.core.interactiveshell import InteractiveShell

import abkit
from tests.support import EXAMPLE, RELEASED_EXAMPLE, cut_short, made_up_runs

KEY = ["task", "rep", "cond"]


@pytest.fixture(scope="module")
def results():
    return abkit.Results(EXAMPLE)


@pytest.fixture(scope="module")
def found(results):
    return results.compare()


def test_requests_calls_and_attempts_add_up_to_their_runs(results):
    runs = results.runs.set_index(KEY).sort_index()
    requests = results.requests.groupby(KEY)
    assert requests["cost_usd"].sum().tolist() == pytest.approx(runs["cost_usd"].tolist(), rel=0.01)
    assert requests["cache_read"].sum().tolist() == runs["cache_read"].tolist()
    assert results.calls.groupby(KEY).size().tolist() == runs["tools"].tolist()
    assert results.calls.groupby(KEY)["is_rerun"].sum().tolist() == runs["reruns"].tolist()
    joined = results.attempts.query("purpose == 'run' and void == ''").merge(results.runs, on=KEY, validate="1:1")
    assert joined["cost_usd_x"].tolist() == pytest.approx(joined["cost_usd_y"].tolist()) and len(joined) == 72


def test_changing_a_table_changes_no_verdict(found):
    results = abkit.Results(EXAMPLE)
    results.runs.attrs.clear()
    results.runs["cost_usd"] = 1.0
    assert results.compare().to_dict() == found.to_dict() == abkit.compare(abkit.load(EXAMPLE)).to_dict()


def test_the_tables_hold_the_verdicts_own_figures(found):
    assert found.overall.loc[1, "low"] == found.cost_ratio_new_tasks.low
    by_arm = found.by_arm
    before, after = by_arm["sum_of_mean_costs"] / by_arm["sum_of_success_rates"]
    assert after / before == pytest.approx(found.cost_ratio.estimate)
    repeated = abkit.Results(RELEASED_EXAMPLE).compare()
    assert repeated.overall.loc[0, "low"] == repeated.cost_ratio.low
    assert repeated.by_task.set_index("task")["high"].to_dict() == {
        task.task: task.cost_ratio.high for task in repeated.tasks
    }
    assert found.by_pair["difference"].median() == pytest.approx(found.paired.median)
    assert found.cost_split[["baseline", "treatment"]].sum().tolist() == pytest.approx([before, after])


def test_two_runs_part_at_the_turn_of_their_first_different_call(results, found):
    for pair in found.by_pair.itertuples():
        calls = results.calls.query("task == @pair.task and rep == @pair.rep")
        by_turn = calls.assign(call=calls.tool + calls.command + calls.file).groupby(["turn", "cond"])["call"].sum()
        differing = by_turn.unstack().query("concise != trim").index
        assert pair.parted_at == differing[0] if len(differing) else str(pair.parted_at) == "<NA>"
    assert found.by_pair["parted_at"].notna().any()


def test_chosen_tasks_are_exploratory_and_a_wrong_name_is_refused(results):
    chosen = results.compare(tasks=["stuck-orders", "stuck-sync"])
    assert chosen.why.startswith("Exploratory") and set(chosen.by_task["task"]) == {"stuck-orders", "stuck-sync"}
    best = results.compare(tasks=results.compare().by_task["task"][:30].tolist())
    assert best.cost_ratio_new_tasks.high < 1 and (best.verdict, best.reason) == ("unknown", "chosen_tasks")
    assert "new experiment" in best.next_step
    with pytest.raises(abkit.AbkitError, match="stuck-order"):
        results.compare(tasks=["stuck-order"])


def test_it_says_when_its_runs_are_scripted_or_unfinished(results, tmp_path):
    assert 'class="banner">The model was scripted' in results._repr_html_()
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    cut_short(tmp_path, 60)
    unfinished = abkit.Results(tmp_path)
    assert unfinished._repr_html_().count('class="banner"') == 2
    assert unfinished.ranking()["estimate"].isna().all()
    assert set(unfinished.compare().by_task["caveats"]) == {"no verdict: unfinished"}


def test_the_ranking_puts_those_to_keep_first_and_says_the_most_that_each_saves(tmp_path):
    runs = made_up_runs(arms="ABCD")
    runs["cost_usd"] *= runs["cond"].map({"A": 1, "B": 1.5, "C": 0.9, "D": 0.5})
    runs.to_csv(tmp_path / "runs.csv", index=False)
    results = abkit.Results(tmp_path / "runs.csv")
    ranking, best = results.ranking(), results.compare()
    assert (best.treatment, best.cost_ratio_new_tasks.high) == ("D", ranking["high"][0])
    assert ranking["treatment"].tolist() == ["D", "C", "B"]
    assert ranking["most_saved"].tolist() == pytest.approx([*(1 - ranking["low"][:2]), 0])
    assert ranking["estimate"].tolist() == pytest.approx([0.5, 0.9, 1.5], rel=0.04)


def test_a_table_that_needs_transcripts_says_where_to_get_it():
    with pytest.raises(abkit.AbkitError, match=r"abkit\.Results"):
        abkit.compare(made_up_runs()).cost_split  # noqa: B018


def test_the_split_of_a_real_saving_has_the_part_from_more_successes(shared):
    found = abkit.Results(shared / "axi-github").compare("cli", "axi")
    split = found.cost_split.set_index("part")
    assert split["change"].idxmin() == "More successes" and "Bash: git" not in split.index
    assert split["treatment"].sum() / split["baseline"].sum() == pytest.approx(found.cost_ratio.estimate)


@pytest.mark.parametrize("table", ["runs", "requests", "calls", "attempts"])
def test_a_question_mark_shows_a_tables_own_help(results, table, tmp_path):
    assert getattr(results, table) is getattr(results, table)
    shell = InteractiveShell(user_ns={"results": results}, ipython_dir=str(tmp_path), user_module=ModuleType("user"))
    assert shell.object_inspect(f"results.{table}")["docstring"].startswith("One row for each")


@pytest.fixture(scope="module")
def compared():
    return abkit.compare(made_up_runs(0.5))


def test_a_comparison_draws_itself(compared):
    assert "<h1>Keep</h1>" in compared._repr_html_()


def test_a_comparison_shows_the_keys_of_its_json_and_its_tables_and_nothing_else(compared):
    public = {name for name in dir(compared) if not name.startswith("_")}
    tables = set("overall by_arm by_task by_date by_pair runs effort cost_split backfires break_even".split())
    assert public == {*compared.to_dict(), "dates", "to_dict", "by_task_of"} | tables
    assert (compared.format, compared.dates) == (compared.to_dict()["format"], [])


def test_a_task_that_does_worse_is_in_the_table_and_never_in_the_advice():
    compared = abkit.compare(made_up_runs([0.5] * 7 + [1.3], noise=0.002))
    assert compared.by_task.query("low > 1")["task"].tolist() == ["t7"]
    assert "t7" not in repr(compared)


def test_comparing_again_judges_nothing_again_and_is_not_changed_by_an_edit_of_the_first(monkeypatch):
    results = abkit.Results(EXAMPLE)
    first = results.compare()
    expected = first.to_dict()
    first.warnings.clear()
    monkeypatch.delattr("abkit.analysis.verdict.rule")
    assert expected["warnings"] and results.compare().to_dict() == expected
