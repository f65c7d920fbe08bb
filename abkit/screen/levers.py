"""What each way of saving could save at most, what a test of it would cost, and the best next step."""

import math
import shlex
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

from abkit.claude.arm_setup import SHORT_CONTEXT
from abkit.claude.prices import CHEAPER_MODEL, newest_of_family
from abkit.display import in_sentence, percent, to_the_cent
from abkit.experiment.config import Decision
from abkit.screen.repricing import saved_by_model
from abkit.screen.slicing import OWN_PROMPT_TOKENS
from abkit.screen.spend import Spending
from abkit.screen.summary import Slice

REACHED = 0.5  # the share of its ceiling that a tool is assumed to reach
PAYBACK_MONTHS = 6  # an answer goes stale with the next model or CLI
NOISE = 0.4  # of a run's log cost, with failures and a tool's effect by task; it gives the calibration's chances
POWER = 0.8
LEAST_PAIRS = 22  # with fewer, a drop in success cannot be ruled out
RUN_USD = 1.0  # where no prompt was counted
LEAST_LONG_RUN_USD = 5.0  # a run that outgrows a short context
SMALLEST_SURE_SAVING = 0.02  # a setting that saves less is not worth anyone's attention


class _Kind(NamedTuple):
    name: str
    basis: str  # what its ceiling is
    preset: str  # of `abkit init --tool`
    then: str = ""  # what to do after the command
    least_run_usd: float = 0


_KINDS = {
    "bash_filter": _Kind("A Bash filter", "All Bash output.", "rtk"),
    "rtk": _Kind("RTK", "All output of the commands that RTK would rewrite.", "rtk"),
    "terse_prose": _Kind("Terse prose", "All of the model's prose.", "terse_prose"),
    "read_reducer": _Kind(
        "A read or search reducer",
        "All that the Read, Grep and Glob tools returned.",
        "read_reducer",
        "It tests rules that limit reading. For a tool such as a code index, use `abkit init --install COMMAND`.",
    ),
    "smaller_prompt": _Kind(
        "A smaller prompt",
        "Your instruction files, MCP servers and skills. Where a log does not list its prompt, the first "
        f"{OWN_PROMPT_TOKENS:,} tokens of the rest are taken to be Claude Code's own.",
        "smaller_prompt",
        "Then cut down the copy of your CLAUDE.md that it makes.",
    ),
    "lower_effort": _Kind("Lower effort", "All thinking.", "lower_effort"),
    "shorter_context": _Kind(
        "A shorter context",
        f"All that was paid to carry more than {SHORT_CONTEXT:,} tokens. Compacting sooner has a cost of its own.",
        "shorter_context",
        f"It compacts at {SHORT_CONTEXT:,} tokens, so only conversations that outgrow that can show an effect.",
        LEAST_LONG_RUN_USD,
    ),
    "fresh_conversation": _Kind(
        "A fresh conversation for each prompt",
        "All that was paid to carry earlier prompts and their work. A prompt that needs them must read again.",
        "fresh_conversation",
        "Mined tasks do not need each other, so write follow-ups too if your prompts do.",
    ),
    "cheaper_model": _Kind(
        "A cheaper model",
        f"The same tokens at the prices of {CHEAPER_MODEL}, which may need more of them, or fail more often.",
        "cheaper_model",
    ),
}


@dataclass(frozen=True)
class Lever:
    """One way to save. All but the cache's lifetime are ceilings on a direct saving."""

    lever: str
    name: str
    at_most: float  # as a share of the bill
    monthly_usd: float
    test_usd: float | None  # None if there is nothing to detect, or no need to
    worth_testing: bool
    why: str
    basis: str

    @property
    def advice(self) -> str:
        """Whether to test it, with the price if that decides."""
        word = "worth testing" if self.worth_testing else "not worth a test"
        is_large_enough = _saving(self.lever, self.at_most) >= Decision().min_saving
        return f"{word}, at about ${self.test_usd:,.0f}" if self.test_usd and is_large_enough else word


class NextStep(NamedTuple):
    """What to do, and the command that starts it."""

    text: str
    command: str


def levers(spend: Spending) -> list[Lever]:
    """Return the levers, the largest first."""
    ceilings: dict[str, Callable[[Slice], float]] = {
        "bash_filter": lambda each: each.parts.get("bash", 0),
        "terse_prose": lambda each: each.parts.get("prose", 0),
        "read_reducer": lambda each: each.parts.get("reads", 0),
        "smaller_prompt": lambda each: each.removable_prompt_usd,
        "lower_effort": lambda each: each.parts.get("thinking", 0),
        "shorter_context": lambda each: each.long_context_usd,
        "cheaper_model": lambda each: each.cheaper_model_usd,
    }
    asked = [each for each in spend.summary.slices if each.rtk_usd is not None]
    if bash_usd := sum(each.parts.get("bash", 0) for each in asked):  # the rest is taken to be like these
        reach = min(spend.sum("rtk_usd") / bash_usd, 1)
        ceilings["rtk"] = lambda each: reach * each.parts.get("bash", 0)
    counted = [each for each in spend.summary.slices if each.earlier_prompts_usd is not None]
    if counted_usd := sum(
        each.total_usd for each in counted
    ):  # slices that did not count it are taken to be like these
        share = spend.sum("earlier_prompts_usd") / counted_usd
        ceilings["fresh_conversation"] = lambda each: (
            share * each.total_usd if each.earlier_prompts_usd is None else each.earlier_prompts_usd
        )
    run_usd = spend.prompt_usd or RUN_USD
    found = [
        _with_test(lever, sum(map(usd_of, spend.summary.slices)) / spend.total_usd, spend.monthly(usd_of), run_usd)
        for lever, usd_of in ceilings.items()
    ]
    if newer := _newer_model(spend):
        found = [replace(each, why=f"{each.why} {newer}") if each.lever == "cheaper_model" else each for each in found]
    return sorted([*found, _lifetime(spend)], key=lambda lever: -lever.at_most)


def next_step(spend: Spending, found: list[Lever]) -> NextStep:
    """Return the step that would gain most within the payback time."""
    best = max(found, key=_gain)
    if _gain(best) <= 0:
        text = (
            f"No test would pay for itself at {to_the_cent(spend.monthly_usd)} a month. If others share your set-up, "
            "have each of them write a summary, and screen those files together. Or give the team's bill "
            "with `--monthly-usd`."
        )
        if spend.scale != 1:
            text = (
                f"No test would pay for itself at {to_the_cent(spend.monthly_usd)} a month, if all work is like this. "
                "To check that, have each person write a summary, and screen those files together."
            )
        return NextStep(text, "abkit screen --json > my-summary.json")
    if best.lever == "cache_lifetime":
        text = (
            f"Use {in_sentence(best.name)}. It would have saved about {percent(best.at_most)}, or "
            f"{to_the_cent(best.monthly_usd)} a month, and needs no test."
        )
        return NextStep(text, f"export CLAUDE_CODE_PROMPT_CACHE_TTL={_other_lifetime(spend)}")
    kind = _KINDS[best.lever]
    what, then, command = in_sentence(best.name), kind.then, f"abkit init --tool {kind.preset}"
    if best.lever == "cheaper_model":
        model = _model_to_replace(spend)
        what, then = f"{what}: {CHEAPER_MODEL} against your {model}", _newer_model(spend)
        command += f" --model {shlex.quote(model)}"
    text = (
        f"Test {what}. It could save at most {percent(best.at_most)}, or {to_the_cent(best.monthly_usd)} a month, and "
        f"a test costs about ${best.test_usd:,.0f}. Run the command in your repository. {then}"
    )
    return NextStep(text.strip(), command)


def assumptions(spend: Spending) -> str:
    """Return what the prices of the tests rest on."""
    source = "as one of your prompts does" if spend.prompt_usd else "since no prompt was counted"
    return (
        f"A test runs each task once in each arm. Its price assumes that a tool reaches half its ceiling, that a run "
        f"costs {to_the_cent(spend.prompt_usd or RUN_USD)}, {source} (at least {to_the_cent(LEAST_LONG_RUN_USD)} for "
        f"long contexts), and that you want an {percent(POWER)} chance to detect the saving. It is worth testing if "
        f"that saving is at least {percent(Decision().min_saving)} and repays the test in {PAYBACK_MONTHS} months. "
        "`abkit plan` gives the price for your own tasks."
    )


def expected_saving(spend: Spending, preset: str) -> float | None:
    """Return the saving for which the screen prices the test of a preset, or None if it is none of its presets."""
    own = [lever for lever in levers(spend) if lever.lever in _KINDS and _KINDS[lever.lever].preset == preset]
    return min((_saving(lever.lever, lever.at_most) for lever in own), default=None)


def _with_test(lever: str, at_most: float, monthly_usd: float, run_usd: float) -> Lever:
    kind, saving = _KINDS[lever], _saving(lever, at_most)
    if at_most < 0.001 or monthly_usd <= 0:
        return Lever(lever, kind.name, at_most, monthly_usd, None, False, "Nothing to save.", kind.basis)
    tasks = pairs_to_detect(saving)
    test_usd = float(f"{2 * tasks * max(run_usd, kind.least_run_usd):.2g}")  # it is too rough for more digits
    months = test_usd / _saving(lever, monthly_usd)
    is_large_enough, share = saving >= Decision().min_saving, "It" if saving == at_most else "Half of it"
    if not is_large_enough:
        why = f"{share} is under {percent(Decision().min_saving)}, which is too little to be worth having."
    elif months > 120:
        why = f"{share} would take over ten years to repay the test."
    else:
        why = f"{share} would repay the test, on {tasks:,} tasks, in {in_months(months)}."
    is_worth_it = is_large_enough and months <= PAYBACK_MONTHS
    return Lever(lever, kind.name, at_most, monthly_usd, test_usd, is_worth_it, why, kind.basis)


def pairs_to_detect(saving: float) -> int:
    """Return the tasks, run once in each arm, that give a good chance to detect this saving."""
    z = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(POWER)
    return max(math.ceil(2 * (z * NOISE / math.log1p(-min(saving, 0.99))) ** 2), LEAST_PAIRS)


def _saving(lever: str, at_most: float) -> float:
    """Return the saving that a test should detect. A price list, unlike a tool, reaches all of its ceiling."""
    return at_most if lever == "cheaper_model" else REACHED * at_most


def _gain(lever: Lever) -> float:
    """Return the dollars that acting on a lever is assumed to gain within the payback time."""
    if lever.lever == "cache_lifetime":
        return PAYBACK_MONTHS * lever.monthly_usd if lever.at_most >= SMALLEST_SURE_SAVING else 0
    saved_usd = PAYBACK_MONTHS * _saving(lever.lever, lever.monthly_usd)
    return saved_usd - (lever.test_usd or 0) if lever.worth_testing else 0


def _lifetime(spend: Spending) -> Lever:
    """Return the lever of the cache's lifetime. It has no test: runs that follow each other could not show it."""
    lifetime = _other_lifetime(spend)
    share = spend.sum(f"saved_at_{lifetime}_usd") / spend.total_usd
    if share >= SMALLEST_SURE_SAVING:
        why = "It needs no test: it changes only the price."
    elif share < 0:
        why = f"It would have cost {percent(-share)} more."
    else:
        why = "It would change the bill very little."
    name = f"A cache that lasts {'an hour' if lifetime == '1h' else 'five minutes'}"
    basis = "The same requests, priced again from the pauses between them. Sub-agents keep the lifetime that they had."
    monthly_usd = max(spend.monthly(lambda each: getattr(each, f"saved_at_{lifetime}_usd")), 0) if share > 0 else 0
    return Lever("cache_lifetime", name, max(share, 0), monthly_usd, None, False, why, basis)


def _other_lifetime(spend: Spending) -> str:
    """Return the better lifetime of the cache, or, if neither saves anything, the one that is not in use."""
    saved = {lifetime: spend.sum(f"saved_at_{lifetime}_usd") for lifetime in ("5m", "1h")}
    if max(saved.values()) >= SMALLEST_SURE_SAVING * spend.total_usd:
        return max(saved, key=lambda lifetime: saved[lifetime])
    return max(saved, key=lambda lifetime: abs(saved[lifetime]))


def _model_to_replace(spend: Spending) -> str:
    """Return the model on which the cheaper one would save most."""
    saved: dict[str, float] = defaultdict(float)
    for each in spend.summary.slices:
        saved[each.model] += each.cheaper_model_usd
    return max(saved, key=lambda model: saved[model])


def _newer_model(spend: Spending) -> str:
    """Return a sentence on what the latest model of the family to replace would save, as a share of the bill."""
    newest = newest_of_family(_model_to_replace(spend))
    counted = [each for each in spend.summary.slices if each.usage and each.cheaper_model_usd]
    older = [each for each in counted if each.model != newest == newest_of_family(each.model)]
    saved = sum(saved_by_model(each, newest, spend.prices) for each in older)
    share = saved and saved / sum(each.total_usd for each in spend.summary.slices if each.usage)
    if share < SMALLEST_SURE_SAVING or newest == newest_of_family(CHEAPER_MODEL):
        return ""
    return f"The newer {newest.split('-')[1].title()} alone, {newest}, is {percent(share)} cheaper for the same tokens."


def in_months(months: float) -> str:
    """Return a span of time in words."""
    return "a month or less" if months <= 1 else f"about {math.ceil(months)} months"
