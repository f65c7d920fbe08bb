"""Read what a hook answered, as Claude Code reads it: an answer in any other shape is silently ignored."""

import json
from dataclasses import dataclass
from typing import Any

PROJECT_MARK = "[project hook]"  # abkit has each of the project's own hooks write this to standard error
_EVENTS_THAT_TAKE_PLAIN_TEXT = ("SessionStart", "UserPromptSubmit")


@dataclass(slots=True, eq=False)
class Hook:
    """One hook's response, and what it asked Claude Code to do."""

    event: str
    outcome: str
    exit_code: int | None
    stdout: str
    stderr: str
    context: str = ""  # text for the model
    blocks: bool = False
    rewrites_input: bool = False
    new_output: Any = None
    was_applied: bool = False  # a tool's result shows the rewrite or the new output

    def __post_init__(self) -> None:
        if self.outcome != "success":
            return
        try:
            answer = json.loads(self.stdout)
        except (ValueError, RecursionError):
            answer = None
        if isinstance(answer, dict):
            self._read(answer)
        elif self.event in _EVENTS_THAT_TAKE_PLAIN_TEXT:
            self.context = self.stdout.strip()

    def _read(self, answer: dict[str, Any]) -> None:
        specific = answer.get("hookSpecificOutput")
        if not isinstance(specific, dict):
            specific = {}
        self.context = str(specific.get("additionalContext") or "").strip()
        self.blocks = answer.get("decision") == "block" or specific.get("permissionDecision") == "deny"
        self.rewrites_input = "updatedInput" in specific
        self.new_output = specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput"))

    @property
    def is_the_projects(self) -> bool:
        """Whether it is one of the team's own hooks, which every arm has."""
        return self.stderr.startswith(PROJECT_MARK)

    @property
    def acted(self) -> bool:
        """Whether it changed what ran, or what the model received."""
        return self.was_applied or self.blocks or bool(self.context)

    def supplied(self, text: str, structured: Any) -> bool:
        """Return whether a tool's result, given as its text and in the tool's own form, is this hook's new output."""
        output = self.new_output
        if isinstance(output, dict) and isinstance(structured, dict):
            common = output.keys() & structured.keys()
            return bool(common) and all(output[key] == structured[key] for key in common)
        if isinstance(output, dict):  # a sub-agent's results come as text alone
            output = output.get("stdout", output.get("content"))
        return output is not None and text_of(output).strip() == text.strip()


def text_of(content: Any) -> str:
    """Return the text of a tool's result, which is a string or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(str(block.get("text", "")) for block in content if isinstance(block, dict))
    return content if isinstance(content, str) else ""
