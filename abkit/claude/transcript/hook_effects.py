"""Find the tool call that a hook changed. A hook's response names no call, so the results after it are searched."""

import re
from collections import deque
from typing import Any

from abkit.claude.hooks import Hook
from abkit.claude.transcript.events import Event

_MOST_PENDING = 20
# The ways in which a filter says that it left something out, RTK's among them.
_CUT = re.compile(
    r"\[(full (output|diff)|see remaining):|rtk (recall|bypass) |\+\d+ (more|hidden)\b|(\.\.\. \(?|\[)\d+ more\b"
    r"|\d+ (more )?(lines|matches|files?(\(s\))?|chars|KB) (cut|omitted|truncated|hidden|elided|not shown)"
    r"|\d+ truncated\)|omitted \d+ frame|(changes|output) truncated|details omitted",
    re.I,
)


def says_it_was_cut(result: str) -> bool:
    """Return whether a tool's result says that a part of it was left out."""
    return bool(_CUT.search(result))


class PendingHooks:
    """The latest hooks that asked for a change which no result has shown yet."""

    def __init__(self) -> None:
        self._hooks: deque[Hook] = deque(maxlen=_MOST_PENDING)

    def add(self, hook: Hook) -> None:
        """Remember a hook, if it asked to change a call's input or its output."""
        if hook.rewrites_input or hook.new_output is not None:
            self._hooks.append(hook)

    def match_rewrite(self, call_id: str, result_metas: list[Event] | None) -> bool:
        """Return whether a call ran with the input of a hook other than the project's, and mark it as applied."""
        rewriting = [hook for hook in reversed(self._hooks) if hook.rewrites_input]
        hook = next((hook for hook in rewriting if not hook.is_the_projects), None)
        projects_hook = next((hook for hook in rewriting if hook.is_the_projects), None)
        if result_metas is None:  # older CLIs do not say, so the hook's answer is trusted
            is_rewritten = bool(rewriting)
        else:
            is_rewritten = any(meta.get("input_changed") and meta.get("id") == call_id for meta in result_metas)
        if not is_rewritten:
            return False
        for applied in filter(None, (hook, projects_hook)):
            self._mark_applied(applied)
        return hook is not None or projects_hook is None

    def match_output(self, text: str, structured: Any) -> bool:
        """Return whether a result is the output of a hook other than the project's, and mark it as applied."""
        for hook in reversed(self._hooks):
            if hook.supplied(text, structured):
                self._mark_applied(hook)
                return not hook.is_the_projects
        return False

    def _mark_applied(self, hook: Hook) -> None:
        self._hooks.remove(hook)
        hook.was_applied = True
