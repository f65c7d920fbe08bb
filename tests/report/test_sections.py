import base64
import html
import re
import shutil
from xml.etree import ElementTree

import pytest

import abkit
from abkit.formats.table.results import write_results
from tests.support import EXAMPLE, cut_short, made_up_runs

SECTIONS = "verdict success cost tasks distributions differences effort why checks provenance".split()


def page(source, *arms):
    report = abkit.Report(source, *arms)
    return "".join(getattr(report, section)().body for section in SECTIONS)


def text(markup):
    """Return the words of a page, with its figures' alt text."""
    return " ".join(html.unescape(re.sub(r'<img alt="([^"]*)"[^>]*>|<[^>]+>', r" \1 ", markup)).split())


@pytest.fixture
def page_of(tmp_path):
    def page_of(runs):
        write_results(tmp_path / "results.csv", runs.to_dict("records"))
        return page(tmp_path)

    return page_of


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        (made_up_runs(0.8), "Keep"),
        (made_up_runs(1.3), "Restrict: leave it off"),
        (made_up_runs([0.6] + [1.1] * 7), "Use B only on t0"),
        (made_up_runs(ok=lambda t, r, arm: arm == "A"), "no success in B"),
        (made_up_runs(ok=lambda t, r, arm: False), "No run of the baseline"),
        (made_up_runs(tasks=1), "1 task "),
        (made_up_runs(tasks=1, reps=1), "only 1 complete pair"),
        (made_up_runs(noise=0), "no variation"),
        (made_up_runs()[1:], "1 pair lacks one of its two runs"),
        (made_up_runs(reps=1), "one repetition"),
        (made_up_runs(0.5, tasks=100, reps=1, ok=lambda t, r, arm: t > 9), "90 of 90 tasks that can be compared"),
        (made_up_runs().assign(ok=None), "Success was not recorded"),
        (made_up_runs().assign(cost_usd=None), "No run of A and B has a known cost"),
        (made_up_runs().assign(task=lambda r: r.task + r.cond), "No task has a run in both arms"),
        (made_up_runs(0.8, arms="ABC"), "2 tools against A"),
        (made_up_runs(arms="ABC").assign(acted=False), "C: We don't know. The tool did not act"),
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


def test_with_no_transcripts_the_section_says_so_in_one_line(page_of):
    assert "No pair has both its transcripts, so this report cannot say why." in page_of(made_up_runs())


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


def test_a_real_experiments_page_has_its_figures(shared):
    shown = text(page(shared / "axi-github", "cli", "axi"))
    assert all(figure in shown for figure in ("$4.585 73/85", "$4.265 85/85", "0.799", "0.743–0.858", "0.650–0.982"))


def test_a_real_pages_sums_check_out_and_say_what_was_set_aside_or_weighted(shared):
    report = abkit.Report(shared / "results" / "swe50.csv")
    shown = text(report.cost().body)
    assert "$234.84 202/242 $1.163" in shown and "8 runs of baseline's 250" in shown
    assert "unequal numbers of runs" in shown and "$50.01 41.60 $1.202" in shown
    assert "202 of 242 succeed (8 set aside) $1.20 per success (weighted by task)" in text(report.verdict().body)


def test_ungraded_runs_are_not_said_to_have_failed(page_of):
    assert "passed" not in page_of(made_up_runs().assign(ok=None))


def test_many_tools_lead_with_one_forest_that_has_each_verdict_and_its_scope(page_of):
    runs = made_up_runs([0.6] + [1.1] * 7, arms="ABCDE")
    runs.loc[runs["cond"] == "C", "cost_usd"] *= 0.5
    markup = page_of(runs)
    first_alt = html.unescape(re.search(r'<img alt="([^"]*)"', markup)[1])
    assert re.match(r"C: keep: −\d+%.*saves at most.*new tasks.*; B: restrict: .*only on t0", first_alt)
    assert markup.count("<details") == 4


def test_no_number_can_wrap_away_from_its_sign():
    body = abkit.Report(EXAMPLE).verdict().body
    outside_spans = re.sub(r'<span class="n">[^<]*</span>|<[^>]*>', "", body)
    assert "−" in text(body) and "−" not in outside_spans


def test_an_arm_with_zeros_for_tokens_has_them_as_not_recorded(shared):
    source = shared / "results" / "thol.csv"
    among_all, alone = (text(abkit.Report(source, "control", arm).effort().body) for arm in (None, "edgee"))
    assert "−100%" not in among_all + alone
    assert re.search(r"edgee \S+% \S+% (not recorded ){4}\S+%", among_all)
    assert re.search(r"Output tokens [\d,]+ not recorded", alone)
