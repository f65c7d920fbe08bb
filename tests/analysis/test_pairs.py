from abkit.analysis.cost_split import Account, Charge, UsualSizes, pairs_of
from abkit.experiment.table import tidy
from tests.support import made_up_runs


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
