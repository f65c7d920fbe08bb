import pytest

from abkit.mining.commits import candidates
from abkit.mining.draft import draft
from abkit.mining.runners import Failure
from tests.support import commit

CLEAR = "Totals should include the tax of each item"


def failing(*messages):
    return [Failure(f"case {number}", text.split("\n")) for number, text in enumerate(messages, 1)]


@pytest.fixture
def drafted(tmp_path):
    def of(message, failed, files=None):
        commit(tmp_path / "repo", {"cart.js": ""})
        commit(tmp_path / "repo", {"cart.js": "sum += item.tax\n", "test/cart.js": "x\n"} | (files or {}), message)
        return draft(candidates(tmp_path / "repo")[0], failed, "")

    return of


def test_a_prompt_shows_each_different_failure_once_and_never_the_fix(drafted):
    failed = failing("Error: 10 is not 12\n     try sum += item.tax", "Error: same", "Error: same")
    found = drafted(f"fix: {CLEAR} (#3)\n\n* first try\n\n* second try", failed)
    assert found.doubts == []
    assert found.prompt == (
        f"{CLEAR}\n\nThe tests fail like this:\n\n"
        "    case 1\n      Error: 10 is not 12\n    case 2\n      Error: same\n    (and 1 more failure)\n\n"
        "Change the code, not the tests, so that they pass. See test/cart.js."
    )


def test_a_prompt_keeps_the_scope_of_its_label(drafted):
    assert drafted("fix(withTax): round up (#3)", failing("Error: no")).prompt.startswith("withTax: round up\n")


def test_a_sentence_that_quotes_the_fix_is_dropped_whole(drafted):
    found = drafted("Fix tax\n\nTotals were low. So it now\ndoes sum += item.tax too.\nFix #7", failing("Error: no"))
    assert found.prompt.startswith("Fix tax\n\nTotals were low.\n\nThe tests")


def test_a_flood_of_failures_makes_a_short_prompt(drafted):
    prompt = drafted(CLEAR, failing(*(f"Error: {number}" + f"\n     {'x' * 999}" * 99 for number in range(50)))).prompt
    assert len(prompt) < 4000 and "(and 47 more failures)" in prompt


def test_the_changelog_speaks_for_a_commit_with_no_body(drafted):
    found = drafted(
        "tax",
        failing("Error: no"),
        {"CHANGES.rst": "-   Totals include the {func}`tax`\n    of items. :issue:`4` {pr}`5`\n"},
    )
    assert found.prompt.startswith("Tax\n\nTotals include the `tax` of items.\n\n") and found.doubts == []


@pytest.mark.parametrize("credit", ["by [dev](https://example.com/dev) in [#4](https://example.com/4)", "- by @dev"])
def test_a_changelog_entry_that_only_repeats_the_subject_is_left_out(drafted, credit):
    found = drafted(CLEAR, failing("Error: no"), {"History.md": f"* feat: {CLEAR} {credit}\n"})
    assert found.prompt.startswith(f"{CLEAR}\n\nThe tests fail")


@pytest.mark.parametrize(
    ("message", "failed", "doubt"),
    [
        ("Fix tax", failing("Error: no"), "hardly says"),
        ("Fix the totals with sum += item.tax in the loop", failing("Error: no"), "hardly says"),
        (f"{CLEAR}, as #12 asks", failing("Error: no"), "refers to #12"),
        ("Use a loop instead of reduce for totals", failing("Error: no"), "how to solve"),
        ("Deprecate the totals that have no tax", failing("Error: no"), "upkeep"),
        (f"{CLEAR}\n\nIt comes from item.tax now.", failing("Error: no"), "names item.tax"),
        (CLEAR, [], "no failing output"),
        (CLEAR, failing("ImportError: cannot import name '_tax' from 'cart'"), "private name _tax"),
    ],
)
def test_a_prompt_that_needs_an_edit_says_why(drafted, message, failed, doubt):
    (found,) = drafted(message, failed).doubts
    assert doubt in found
