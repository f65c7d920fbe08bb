"""Read from a probe whether an arm's requests go through its proxy, and what that changes."""

from collections.abc import Iterator

from abkit.claude.environment import BASE_URL, PROVIDERS
from abkit.claude.payer import Payer
from abkit.display import count, listing
from abkit.worker.check.probed_arm import ProbedArm

_PARTS = {"system": "the system prompt", "tools": "the tools", "model": "the model"}


def faults(arm: ProbedArm, payer: Payer) -> Iterator[str]:
    """Yield each way in which requests would pass the proxy by, or go where the check has not followed them."""
    if arm.config.proxy:
        if payer.name in PROVIDERS.values():
            yield f"its proxy would be bypassed: with {payer.name}, Claude Code ignores {BASE_URL}. Pay with a key."
        elif BASE_URL in (arm.setup.settings or {}).get("env", {}):
            yield f"its proxy would be bypassed, because {arm.config.settings} sets {BASE_URL}. Remove that."
        elif len(arm.probe.sent) < len(arm.probe.run.requests):
            yield (
                "its proxy is bypassed: Claude Code's requests reached the stand-in without it. "
                f"Remove whatever sets {BASE_URL} in the arm's `command` or in managed settings."
            )
    elif arm.installs_address and not arm.config.command:
        yield (
            f"its installer sets {BASE_URL}, so the tool is a proxy that nothing would start. "
            "Give the command that starts it as `proxy`."
        )


def facts(arm: ProbedArm) -> Iterator[str]:
    """Yield what the proxy did to the requests."""
    if not arm.probe.sent:
        return
    sent, received = arm.probe.sent[-1], arm.probe.requests[-1]
    yield f"{count(len(arm.probe.sent), 'request')} went through the proxy"
    if changed := changes(arm):
        sizes = f"from {sent.tokens:,} to {received.tokens:,} tokens"
        yield f"the proxy changed {listing(changed)}: the last request went {sizes}"
    else:
        yield (
            "WARNING: the proxy changed nothing in these requests. "
            "List a command with long output in `probe`, to prove that it changes something."
        )


def changes(arm: ProbedArm) -> list[str]:
    """Return the parts of the last request that the proxy changed."""
    if not arm.probe.sent:
        return []
    sent, received = arm.probe.sent[-1], arm.probe.requests[-1]
    found = [name for key, name in _PARTS.items() if sent.body.get(key) != received.body.get(key)]
    found += [f"the result of `{name}`" for name in arm.probe.changed_by_proxy]
    if not found and sent.body["messages"] != received.body["messages"]:
        found.append("the messages")
    return found
