"""Read from a probe whether an arm's runs would be cached and priced as the experiment says."""

import math
from collections import Counter
from collections.abc import Iterator

from abkit.claude.prices import PRICES, is_priced
from abkit.claude.user_prices import read_prices
from abkit.display import count, listing
from abkit.formats.experiment import Experiment
from abkit.loopback.server import cost_of
from abkit.worker.check.probe import PROMPT, Probe
from abkit.worker.check.probed_arm import ProbedArm

NEEDED_CLI = "2.1.358"  # the version that the tests drive


def faults(arm: ProbedArm, experiment: Experiment) -> Iterator[str]:
    """Yield each way in which the arm's cost would not be the one that the experiment means to measure."""
    probe, update = arm.probe, f"Update Claude Code to {NEEDED_CLI} or later."
    version, model, ttl = probe.run.cli_version, probe.run.model, experiment.config.cache.ttl
    lifetimes = probe.requests[-1].cache_lifetimes
    if arm.is_baseline and (others := set(lifetimes.values()) - {ttl}):
        yield (
            f"cache.ttl is {ttl}, but Claude Code {version} asks for {listing(sorted(others))}. {update} "
            "If it is that new, remove the variable that sets the lifetime."
        )
    expected = (probe.sent or arm.baseline.probe.requests or probe.requests)[-1].cache_lifetimes
    if arm.config.brings_tool and (uncached := [part for part in expected if part not in lifetimes]):
        yield (
            f"its tool drops `cache_control` from the {listing(uncached)}, so every request would pay the full price "
            "for that. Update the tool, or turn on its option that keeps the cache."
        )

    if hidden := _hidden_costs(arm):
        yield (
            f"its tool {', and '.join(hidden)}. Neither the verdict nor the budget could see its true cost. "
            "Turn that part of the tool off."
        )

    has_other_model = len(set(map(experiment.model_of, experiment.config.arms))) > 1
    if probe.run.price_guessed and has_other_model:
        yield (
            f"Claude Code {version} has to guess the price of {model}, so its cost cannot be set against another "
            "model's. Use a name of the model that it knows, or update it."
        )
    elif is_priced(model) and arm.probe.reported == arm.probe.billed:
        tables = (PRICES, read_prices(experiment.folder))
        true_usd = [sum(cost_of(bill.model, bill.usage, prices) for bill in probe.bills) for prices in tables]
        if not any(math.isclose(probe.run.cost_usd or 0, usd, rel_tol=0.02) for usd in true_usd):
            yield (
                f"Claude Code {version} reports ${probe.run.cost_usd or 0:.4f} for calls to {model} that cost "
                f"${true_usd[0]:.4f}. {update} If it is that new and the price has changed, put that in prices.toml."
            )


def _hidden_costs(arm: ProbedArm) -> list[str]:
    """Return why the cost that Claude Code reports for this arm is not what the API would bill."""
    probe, reported = arm.probe, arm.probe.reported
    if not arm.config.brings_tool or reported == arm.probe.billed:
        return []
    found = []
    own_calls = len(probe.bills) - (len(probe.sent) or len(probe.run.requests))
    if own_calls > 0:
        found.append(f"made {count(own_calls, 'API call')} of its own, which Claude Code does not count")
    for_agent = sum((bill.tokens for bill in probe.bills if bill.is_for_agent), Counter[str]())
    if reported != for_agent and (own_calls <= 0 or len(probe.requests) == len(probe.run.requests)):
        found.append(f"altered the reported usage ({_shifts(for_agent, reported)})")
    return found


def _shifts(true: Counter[str], told: Counter[str]) -> str:
    return ", ".join(
        f"{name} from {true[name]:,} to {told[name]:,} tokens" for name in told if true[name] != told[name]
    )


def resuming_faults(arm: ProbedArm, resumed: Probe) -> Iterator[str]:
    """Yield what is wrong with a second prompt, which went on from the arm's probe."""
    fix = f"Update Claude Code to {NEEDED_CLI} or later, and let any wrapper pass its flags on unchanged."
    compacts = arm.config.between == "/compact"
    if not (resumed.requests and (resumed.run.compactions if compacts else resumed.text.count(PROMPT) > 1)):
        said = resumed.run.answer if resumed.run.is_error else resumed.exit.tail.strip()
        verb = "compact" if compacts else "resume"
        yield f"Claude Code cannot {verb} a conversation in this arm ({said or 'it began a new one'}). {fix}"
    elif resumed.reported != resumed.billed and arm.probe.reported == arm.probe.billed:
        yield (
            f"Claude Code misreports the usage of a later prompt ({_shifts(resumed.billed, resumed.reported)}), "
            f"so a conversation's steps would not add up to its bill. {fix}"
        )
