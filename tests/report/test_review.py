import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import abkit
from abkit.errors import AbkitError
from abkit.experiment.judgements import read_review
from abkit.experiment.tasks import read_task
from abkit.report.review import ReviewSession, read_material
from tests.support import EXAMPLE, RELEASED_EXAMPLE, ROOT, contents

ARMS = ("concise", "trim")
SAME_WORK = [f"stuck-{log}" for log in ("sync", "orders", "audit", "backup", "billing", "emails")]


@pytest.fixture
def folder(tmp_path):
    """A copy of the example in which trim's diffs are better, but for those of six tasks."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "data" / "example")
    shutil.copytree(ROOT / "tasks", tmp_path / "tasks")
    for diff in folder.glob("runs/*-trim.diff"):
        if not diff.name.startswith(tuple(SAME_WORK)):
            diff.write_text("+the better work\n")
    return folder


def shown(widget):
    return " ".join(widget.children[1].value.partition("</style>")[2].split())


def buttons(widget):
    return {button.description: button for button in widget.children[0].children}


def prefer_trim(widget, times=1):
    for _ in range(times):
        is_left = shown(widget).index("the better work") < shown(widget).index("<b>Right")
        buttons(widget)["Left is better" if is_left else "Right is better"].click()


def judgements(folder):
    return [pair for pair in read_review(folder, ARMS).pairs if pair.choice]


@pytest.mark.slow
def test_a_review_is_blind_until_done_and_survives_a_restart(folder):
    for number in range(1, 5):
        widget = abkit.review(folder, pairs=4)
        assert f"Pair {number} of 4" in shown(widget) and "trim" not in shown(widget) and "concise" not in shown(widget)
        assert "better in" not in abkit.Report(folder).checks().body
        prefer_trim(widget)
    assert "trim was better in 4, concise in 0" in shown(widget) and not buttons(widget)
    assert "trim was better in 4" in abkit.Report(folder).checks().body


def test_identical_diffs_are_skipped_and_counted(folder):
    widget = abkit.review(folder, pairs=99)
    prefer_trim(widget, 30)
    assert "better in 30, concise in 0, and 0 were equal. It skipped 6 pairs with identical diffs." in shown(widget)
    assert {pair.choice for pair in judgements(folder)} == {"left", "right"}


def test_with_only_identical_diffs_there_is_nothing_to_judge():
    before = contents(RELEASED_EXAMPLE)
    assert "nothing to judge. It skipped 36 pairs" in shown(abkit.review(RELEASED_EXAMPLE))
    assert contents(RELEASED_EXAMPLE) == before


def test_the_example_has_diffs_to_judge_and_opening_its_review_changes_nothing():
    before = contents(EXAMPLE)
    assert "Pair 1 of 10" in shown(abkit.review(EXAMPLE)) and contents(EXAMPLE) == before


def test_an_older_review_skips_its_unjudged_identical_pairs(folder):
    pairs = [{"task": "stuck-sync", "rep": 1, "choice": "equal"}, {"task": "stuck-orders", "rep": 1, "choice": None}]
    review = {"baseline": "concise", "treatment": "trim", "seed": 0, "pairs": pairs}
    (folder / "review.json").write_text(json.dumps({"format": 1, "reviews": [review]}))
    assert "The review is done" in shown(abkit.review(folder, pairs=2))
    assert "1 were equal. It skipped 5 pairs" in read_review(folder, ARMS).tally()


def test_a_second_click_on_a_button_judges_nothing(folder):
    widget = abkit.review(folder)
    button = buttons(widget)["About equal"]
    button.click()
    button.click()
    assert len(judgements(folder)) == 1 and "Pair 2 of 10" in shown(widget)


def test_undo_takes_back_this_copys_judgement_and_no_other(folder):
    mine = abkit.review(folder)
    first = shown(mine).partition("</h3>")[2]
    assert buttons(mine)["Undo"].disabled
    prefer_trim(mine)
    prefer_trim(abkit.review(folder))
    theirs = judgements(folder)[1]
    buttons(mine)["Undo"].click()
    assert judgements(folder) == [theirs] and first in shown(mine)


@pytest.mark.slow
@pytest.mark.parametrize("grows", [False, True])
def test_a_judgement_that_was_in_a_tally_cannot_be_undone(folder, grows):
    mine = abkit.review(folder, pairs=2)
    prefer_trim(mine)
    prefer_trim(abkit.review(folder, pairs=2))
    if grows:
        buttons(abkit.review(folder, pairs=3))["Use pairs=3, seed=0"].click()
    buttons(mine)["Undo"].click()
    assert "Nothing was undone" in shown(mine) and len(judgements(folder)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_copy_that_is_behind_overwrites_nothing_and_catches_up(folder, seed):
    ahead, behind = abkit.review(folder, pairs=30), abkit.review(folder, pairs=30, seed=seed)
    prefer_trim(ahead, 4)
    before = judgements(folder)
    prefer_trim(behind)
    assert all(pair in judgements(folder) for pair in before)
    assert ("was not saved" in shown(behind)) == (judgements(folder) == before)
    prefer_trim(behind, 30 - len(judgements(folder)))
    assert "trim was better in 30" in shown(behind)


def test_copies_that_judge_at_once_lose_no_judgement(folder):
    material = read_material(folder, None)

    def saved_by_one_copy(_):
        session, saved = ReviewSession(material, 30, 0), 0
        while not session.review.is_done:
            try:
                session.judge("equal")
            except AbkitError:
                continue
            saved += 1
        return saved

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(saved_by_one_copy, range(4))) == len(judgements(folder)) == 30


@pytest.mark.parametrize(("pairs", "seed"), [(8, 0), (4, 0), (5, 7), (2, 7)])
def test_other_parameters_are_announced_and_can_be_applied_without_loss(folder, pairs, seed):
    prefer_trim(abkit.review(folder, pairs=5), 3)
    before = read_review(folder, ARMS)
    widget = abkit.review(folder, pairs=pairs, seed=seed)
    assert f"You asked for pairs={pairs}, seed={seed}" in shown(widget) and "5 pairs and seed=0" in shown(widget)
    assert read_review(folder, ARMS) == before
    buttons(widget)[f"Use pairs={pairs}, seed={seed}"].click()
    assert judgements(folder) == before.pairs[:3] and read_review(folder, ARMS).pairs != before.pairs
    assert ("You asked" in shown(widget)) == (pairs < 3)
    prefer_trim(widget, pairs - 3)
    assert f"trim was better in {max(pairs, 3)}, concise in 0" in shown(widget)


@pytest.mark.slow
def test_the_prompt_is_shown_as_text_with_a_word_if_it_changed_or_is_gone(folder, tmp_path):
    prefer_trim(abkit.review(folder))
    file = tmp_path / "tasks" / f"{read_review(folder, ARMS).next_pair.task}.md"
    assert " ".join(read_task(file).prompt.split()[:3]) in shown(abkit.review(folder))
    assert "has changed" not in shown(abkit.review(folder))
    file.write_text("Use <b>bold</b>.")
    page = shown(abkit.review(folder))
    assert "Use &lt;b&gt;bold" in page and "has changed since the plan" in page
    file.unlink()
    assert "file is gone" in shown(abkit.review(folder))


def test_a_click_that_cannot_be_saved_says_so(folder):
    widget = abkit.review(folder)
    (folder / "review.json").write_text("{")
    prefer_trim(widget)
    assert "not valid JSON" in shown(widget) and "Pair 1 of 10" in shown(widget)


def new_file(path, text="+a line"):
    return f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n{text}\n"


def append(files, text):
    for file in files:
        file.write_text(file.read_text() + text(file))


@pytest.mark.parametrize(
    ("runs", "path"),
    [("*-trim", ".tool/stats.log"), ("money-format-1-trim", ".tool/stats.log"), ("*-concise", "graph/{}.json")],
)
def test_files_that_mark_one_arm_are_left_out(tmp_path, runs, path):
    folder = shutil.copytree(RELEASED_EXAMPLE, tmp_path / "example")
    append(folder.glob(f"runs/{runs}.diff"), lambda file: new_file(path.format(file.stem)))
    append(folder.glob("runs/*-1-*.diff"), lambda file: new_file(".both-arms"))
    append([folder / "runs" / "money-format-1-trim.diff"], lambda file: new_file("tests/test_extra.py"))
    page = shown(abkit.review(folder))
    assert "Pair 1 of 1: money-format" in page and "give an arm away" in page
    assert "test_extra.py" in page and ".both-arms" in page and path.partition("/")[0] not in page


def test_work_that_the_agent_does_in_one_arm_only_stays(tmp_path):
    folder = shutil.copytree(RELEASED_EXAMPLE, tmp_path / "example")
    append(folder.glob("runs/stuck-sync-*-trim.diff"), lambda file: new_file("logs/sync.log"))
    assert "logs/sync.log" in shown(abkit.review(folder))


def test_an_empty_file_a_new_mode_and_a_long_diff_are_shown_whole(folder):
    empty = "diff --git a/pkg/empty.py b/pkg/empty.py\nnew file mode 100644\nindex 0000000..e69de29\n"
    mode = "diff --git a/run.sh b/run.sh\nold mode 100644\nnew mode 100755\n"
    append(folder.glob("runs/*.diff"), lambda file: empty + mode + new_file("long", "+\n" * 3000 + "+the end"))
    page = shown(abkit.review(folder))
    assert all(page.count(words) == 2 for words in ("b/pkg/empty.py", "b/run.sh", "the end"))


def test_a_pair_whose_diff_is_missing_cannot_be_judged(folder):
    prefer_trim(abkit.review(folder))
    third = read_review(folder, ARMS).pairs[2]
    (folder / "runs" / f"{third.task}-{third.rep}-trim.diff").unlink()
    widget = abkit.review(folder)
    before = buttons(widget)["About equal"]
    before.click()
    before.click()
    assert f"A diff of {third.task}, repetition {third.rep}, is not in" in shown(widget)
    assert "About equal" not in buttons(widget) and len(judgements(folder)) == 2
