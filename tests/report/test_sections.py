import base64
import html
import re
import shutil
from xml.etree import ElementTree

import pytest

import abkit
from abkit.experiment.results import write_results
from tests.support import EXAMPLE, cut_short, made_up_runs, runs_with_a_scope

SECTIONS = "verdict success cost tasks distributions differences effort why checks provenance".split()


def page(source, *arms):
    report = abkit.Report(source, *arms)
    return "".join(getattr(report, section)().body for section in SECTIONS)


def text(markup):
    """Return the words of a page, with its figures' alt text."""
    return " ".join(html.unescape(re.sub(r'<img alt="([^"]*)"[^>]*>|<[^>]+>', r" \1 ", markup)).split())


def test_an_arm_that_is_left_out_does_not_hide_why_the_others_have_no_cost_split(tmp_path):
    runs = made_up_runs(arms="ABC").assign(task=lambda r: r.task.where(r.cond != "C", r.task + "c"))
    write_results(tmp_path / "results.csv", runs.to_dict("records"))
    why = text(abkit.Report(tmp_path).why().body)
    assert "No pair has both its transcripts" in why and "No task has a run in both arms" in why


@pytest.fixture
def page_of(tmp_path):
    def page_of(runs):
        write_results(tmp_path / "results.csv", runs.to_dict("records"))
        return page(tmp_path)

    return page_of


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runs", "words"),
    [
        (made_up_runs(0.8), "Keep"),
        (made_up_runs(1.3), "Restrict: leave it off"),
        (runs_with_a_scope(), "Use B only for that kind of work: logs"),
        (made_up_runs(ok=lambda t, r, arm: arm == "A"), "no success in B"),
        (made_up_runs(ok=lambda t, r, arm: False), "No run of the baseline"),
        (made_up_runs(tasks=1), "1 task "),
        (made_up_runs(tasks=1, reps=1), "only 1 complete pair"),
        (made_up_runs(noise=0), "no variation"),
        (made_up_runs()[1:], "Lost: 1 run (1 in A), on t0"),
        (made_up_runs(reps=1), "of 8 tasks"),
        (made_up_runs(0.5, tasks=40, reps=2, ok=lambda t, r, arm: t > 9), "30 of 30 tasks that can be compared"),
        (made_up_runs(tasks=20, reps=1).assign(ok=None), "Not graded: 20 tasks"),
        (made_up_runs().assign(ok=None), "Success was not recorded"),
        (made_up_runs().assign(cost_usd=None), "No run of A and B has a known cost"),
        (made_up_runs().assign(task=lambda r: r.task + r.cond), "No task has a run in both arms"),
        (made_up_runs(0.8, arms="ABC"), "2 tools against A"),
        (made_up_runs(arms="ABC").assign(acted=False), "C The tool did not act"),
        (
            made_up_runs()[6:].assign(
                ok=lambda r: r.ok.mask(r.index == 6), task=lambda r: r.task.mask(r.index == 6, "x")
            ),
            "only one arm",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_result_gives_a_clean_page(page_of, runs, words):
    shown = text(page_of(runs))
    assert words in shown and not re.search(r"\b(nan|inf)\b|None(?! raised|\.)", shown)


@pytest.mark.slow
def test_with_no_transcripts_the_section_says_so_in_one_line(page_of):
    assert "No pair has both its transcripts, so this report cannot say why." in page_of(made_up_runs())


@pytest.mark.slow
def test_names_stay_text_in_the_page_and_its_plots(page_of):
    names = ["<script>", "$a_b_c$", "_x", "=1+1", "007", "NA", "日本語", "{{ 7*7 }}\x1b"]
    runs = made_up_runs(0.8).replace({"task": {f"t{n}": name for n, name in enumerate(names)}})
    markup = page_of(runs.replace({"cond": {"A": '_$a_b_c$"', "B": "<script>日\x1b"}}))
    assert "<script" not in markup and "\x1b" not in markup
    assert all(name.rstrip("\x1b") in text(markup) for name in names)
    images = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r"base64,([^\"]+)", markup)]
    labels = {label.strip() for image in images for label in image.itertext()}
    assert {'_$a_b_c$"', *names[:-1]} <= labels and any(label.startswith("<script>日") for label in labels)


def test_the_example_says_why_and_is_the_same_each_time():
    markup = page(EXAMPLE)
    for words in (
        "Bash: tests",
        "The ceiling",
        "Re-runs: found",
        "breaks even",
        "No blind review",
        "trim 1.0",
        "Going second",
    ):
        assert words in text(markup)
    assert markup == page(EXAMPLE)


def test_an_unfinished_experiment_shows_no_comparison(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    for kept in (60, 0):
        cut_short(tmp_path, kept)
        markup = page(tmp_path)
        assert f"unfinished, with {kept} of 72 runs" in markup and "<svg" not in markup and "<img" not in markup


@pytest.mark.slow
def test_a_real_experiments_page_has_its_figures(shared):
    shown = text(page(shared / "axi-github", "cli", "axi"))
    assert all(figure in shown for figure in ("$4.585 73/85", "$4.265 85/85", "0.799", "0.743–0.858", "0.648–0.984"))


def test_a_real_pages_sums_check_out_and_say_what_was_weighted(shared):
    report = abkit.Report(shared / "results" / "swe50.csv")
    shown = text(report.cost().body)
    assert "$234.84 202/242 $1.163" in shown
    assert "unequal numbers of runs" in shown and "$50.01 41.60 $1.202" in shown
    assert "202 of 242 succeed $1.20 per success (weighted by task)" in text(report.verdict().body)


def test_ungraded_runs_are_not_said_to_have_failed(page_of):
    assert "passed" not in page_of(made_up_runs().assign(ok=None))


def first_screen(markup):
    return text(markup.partition("</section>")[0])


def intervals_in(words):
    return set(re.findall(r"[−+][\d.]+% to [−+][\d.]+%", words))


@pytest.mark.parametrize(
    ("runs", "reason", "label"),
    [
        (made_up_runs(0.7, tasks=36, reps=1), "saves", "For new tasks like these"),
        (made_up_runs([0.2] * 3 + [1.1] * 5), "saves_on_these_tasks", "For new tasks like these"),
        (made_up_runs([6] + [0.9] * 7), "costs_more", "On these tasks"),
        (runs_with_a_scope(), "saves_in_scope", "For new tasks in the scope"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_first_screen_has_one_interval_and_says_which(runs, reason, label):
    found = abkit.compare(runs)
    shown = first_screen(found._repr_html_())
    (interval,) = intervals_in(shown)
    assert found.reason == reason and interval in found.why and label in shown
    assert f"{runs['task'].nunique()} tasks" in shown


@pytest.mark.slow
def test_many_tools_lead_with_one_thing_to_do_and_one_figure_each(page_of):
    runs = runs_with_a_scope(arms="ABCDE")
    runs["cost_usd"] *= runs["cond"].map({"C": 0.5, "D": 0.7}).fillna(1)
    markup = page_of(runs)
    first_alt = html.unescape(re.search(r'<img alt="([^"]*)"', markup)[1])
    assert re.match(r"C: keep: −\d+%.*; D: keep: .*; B: restrict: .*only on logs", first_alt)
    assert first_alt.count("%") == 3 * 4
    assert re.findall(r"(?:Turn|Use|Leave) [B-E]\b", text(markup)) == ["Turn C"]


def test_each_of_many_tools_has_its_dollars_a_month_once(tmp_path):
    runs = made_up_runs(arms="ABCD")
    runs["cost_usd"] *= runs["cond"].map({"A": 1, "B": 0.5, "C": 0.7, "D": 1.5})
    write_results(tmp_path / "results.csv", runs.to_dict("records"))
    markup = abkit.Report(tmp_path, monthly_usd=1000).verdict().body
    assert re.findall(r"using (\w) everywhere", markup) == ["B", "C", "D"] and "using B" in first_screen(markup)


@pytest.mark.slow
def test_twelve_real_tools_get_one_piece_of_advice(shared):
    shown = text(abkit.Report(shared / "results" / "thol.csv").verdict().body)
    assert shown.lower().count("stay on control") == 1 and "decide on tokenade first" in shown and "Turn" not in shown


@pytest.mark.slow
def test_runs_that_were_set_aside_are_warned_of_once(shared):
    source = shared / "results" / "swe50.csv"
    (warning,) = abkit.compare(abkit.load(source)).warnings
    assert "9 runs (8 in baseline, 1 in lemoncrow)" in warning and text(page(source)).lower().count("set aside") == 1


@pytest.mark.parametrize(("ratio", "is_said"), [(0.95, True), (0.5, False)])
def test_a_saving_that_comes_mostly_from_more_successes_says_so(ratio, is_said):
    found = abkit.compare(made_up_runs(ratio, tasks=60, reps=1, ok=lambda task, rep, arm: arm == "B" or task % 4 > 0))
    assert found.verdict == "keep" and ("mostly because more runs succeeded" in found.why) == is_said


def test_a_hundred_tasks_run_once_are_all_in_one_short_figure_with_their_failures(tmp_path):
    runs = made_up_runs(0.5, tasks=100, reps=1, ok=lambda task, rep, arm: task >= (10 if arm == "A" else 13))
    write_results(tmp_path / "results.csv", runs.to_dict("records"))
    markup = abkit.Report(tmp_path).tasks().body
    (image,) = (ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r"base64,([^\"]+)", markup))
    _, _, width, height = map(float, image.get("viewBox").split())
    groups = {"Both passed: 87 tasks", "Only A passed: 3 tasks", "Neither passed: 10 tasks"}
    assert height < width and groups <= set(image.itertext())
    assert "lower with B on 100 of 100 tasks" in markup and len(re.findall(r"<td>t\d+</td>", markup)) == 100


def test_no_number_can_wrap_away_from_its_sign():
    body = abkit.Report(EXAMPLE).verdict().body
    outside_spans = re.sub(r'<span class="n">[^<]*</span>|<[^>]*>', "", body)
    assert "−" in text(body) and "−" not in outside_spans


@pytest.mark.slow
def test_an_arm_with_zeros_for_tokens_has_them_as_not_recorded(shared):
    source = shared / "results" / "thol.csv"
    among_all, alone = (text(abkit.Report(source, "control", arm).effort().body) for arm in (None, "edgee"))
    assert "−100%" not in among_all + alone
    assert re.search(r"edgee \S+% \S+% (not recorded ){4}\S+%", among_all)
    assert re.search(r"Output tokens [\d,]+ not recorded", alone)
