import pytest

from abkit.analysis.cost_split import accounts
from abkit.analysis.power import ceiling
from abkit.claude.records import Request, Transcript
from tests.scripted import scripted_run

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
