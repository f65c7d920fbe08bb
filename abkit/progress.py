"""Talk to the user while a command runs: messages, progress bars, and consent to spend.

Each is text in a terminal, and HTML in a notebook.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from typing import Any

from tqdm import tqdm

from abkit.display import duration

Spend = bool | Callable[[], bool]  # the answer, or a function that asks for it

# Set once a call has stopped because `spend` was not True. `abkit notebook` then asks, and runs the notebook again.
was_withheld = threading.Event()
# Set in a kernel that `abkit notebook` started. Its user reads the terminal, and not the cells.
kernel_has_terminal = threading.Event()

FIRST_NOTICE_S = 20.0
LONGEST_SILENCE_S = 60.0
_IF_RELOADED = (
    "If you reload this page, the bar stops but collection goes on. "
    "The experiment's results.csv gains a row for each run, and the report says how many are done."
)
_WARNING_STYLE = "background:#fff3c4;color:#1b1f24;border-left:4px solid #c99700;padding:.3em .7em;margin:.4em 0"


class Message:
    """A message that has a layout of its own in a notebook. `str` gives its text for a terminal."""

    def html(self) -> str:
        """Return the message as HTML, with its text escaped."""
        raise NotImplementedError


@dataclass(frozen=True)
class Caution(Message):
    """A warning."""

    text: str

    def __str__(self) -> str:
        return f"WARNING: {self.text}"

    def html(self) -> str:
        return f'<div role="note" style="{_WARNING_STYLE}"><b>Warning:</b> {escape(self.text)}</div>'


@dataclass(frozen=True)
class Labelled(Message):
    """A value with its label, such as one line of a price."""

    label: str
    value: str

    def __str__(self) -> str:
        return f"{self.label}: {self.value}"

    def html(self) -> str:
        label = f'<b style="flex:0 0 10.5em">{escape(self.label)}</b>'
        return f'<div style="display:flex">{label}<span>{escape(self.value)}</span></div>'


@dataclass(frozen=True)
class Facts(Message):
    """A list under a title."""

    title: str
    facts: Sequence[str]

    def __str__(self) -> str:
        return "\n  ".join([self.title, *self.facts])

    def html(self) -> str:
        items = "".join(f"<li>{escape(fact)}</li>" for fact in self.facts)
        return f'<b>{escape(self.title)}</b><ul style="margin:0">{items}</ul>'


@dataclass(frozen=True)
class Columns(Message):
    """Text that is aligned with spaces."""

    text: str

    def __str__(self) -> str:
        return self.text

    def html(self) -> str:
        return f'<pre style="margin:0">{escape(self.text)}</pre>'


def in_notebook() -> bool:
    """Return whether the user reads messages in a notebook's cell."""
    if "IPython" not in sys.modules or kernel_has_terminal.is_set():
        return False
    return hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def say(*messages: str | Message) -> None:
    """Show messages in the notebook, or else print them to standard error, which leaves standard output to results."""
    if not in_notebook():
        for message in messages:
            tqdm.write(str(message), file=sys.stderr)
        sys.stderr.flush()
    elif messages:
        html = "".join(each.html() if isinstance(each, Message) else f"<div>{escape(each)}</div>" for each in messages)
        _Output().show("\n".join(map(str, messages)), html)


def with_bar(tasks: Sequence[Any], title: str) -> Iterator[Any]:
    """Yield the tasks, under a progress bar that goes when they are done."""
    if not in_notebook():
        yield from tqdm(tasks, desc=title, unit="task", leave=False, disable=None)
        return
    output = _Output()
    try:
        for done, task in enumerate(tasks):
            output.show_bar(done, len(tasks), f"{title}: {done}/{len(tasks)}")
            yield task
    finally:
        output.show("", "")


class RunsBar:
    """A progress bar of runs and spend. It shows no comparison, since stopping on a good one would bias the verdict."""

    def __init__(self, spent_usd: Callable[[], float], budget_usd: float) -> None:
        self._spent_usd, self._budget_usd = spent_usd, budget_usd
        self._output = _Output()  # every look reuses it, so that a notebook has one bar
        self._lock = threading.Lock()

    @contextmanager
    def counting(self, done: int, total: int) -> Iterator[Callable[[], None]]:
        """Show the bar, and yield the function that counts one more run. Any thread may call that."""
        counter = self._in_cell if in_notebook() else self._in_terminal
        with counter(done, total) as advance:
            yield advance

    @contextmanager
    def _in_terminal(self, done: int, total: int) -> Iterator[Callable[[], None]]:
        def advance() -> None:
            bar.set_postfix_str(self._spend(), refresh=False)
            bar.update()

        shape = "{n_fmt}/{total_fmt} runs |{bar:20}| at most {remaining} left{postfix}"
        with tqdm(total=total, initial=done, bar_format=shape, file=sys.stderr, smoothing=0) as bar:
            yield advance

    @contextmanager
    def _in_cell(self, done: int, total: int) -> Iterator[Callable[[], None]]:
        started, done_before = time.monotonic(), done

        def draw(*state: str, is_live: bool = False) -> None:
            note = f"As of {time.strftime('%H:%M')}. {_IF_RELOADED}" if is_live else ""
            self._output.show_bar(done, total, ", ".join([f"{done}/{total} runs", self._spend(), *state]), note)

        def advance() -> None:
            nonlocal done
            with self._lock:
                done += 1
                seconds_each = (time.monotonic() - started) / (done - done_before)
                draw(_time_left(seconds_each * (total - done)), is_live=True)

        draw("running", is_live=True)
        try:
            yield advance
        except BaseException:
            draw("stopped")
            raise
        draw()

    def _spend(self) -> str:
        return f"${self._spent_usd():.2f} of ${self._budget_usd:.2f} spent"


class _Output:
    """One output of a cell, which can be redrawn. Unlike a widget, it is kept when the notebook is saved."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, text: str, html: str) -> None:
        from IPython.display import display  # not at the top: a terminal should not wait for it

        # The classes keep JupyterLab from reading two dollar amounts as a formula.
        block = f'<div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap">{html}</div>'
        bundle = {"text/plain": text, "text/html": block}
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)

    def show_bar(self, done: int, total: int, text: str, note: str = "") -> None:
        bar = f'<progress value="{done}" max="{total}" style="width:16em;vertical-align:middle"></progress>'
        below = f"<div><small>{escape(note)}</small></div>" if note else ""
        self.show(text, f"<label>{bar} {escape(text)}</label>{below}")


def _time_left(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    if hours:
        return f"at most {hours} h {minutes} min left"
    return f"at most {minutes} min left"


def agrees(spend: Spend) -> bool:
    """Return whether the user agreed to spend. Only True agrees: the text "no" would count as true."""
    if callable(spend):
        return spend() is True
    if spend is not True:
        was_withheld.set()
        how = " To give it, set spend = True and run the notebook again." if in_notebook() else ""
        say(f"Going on needs your consent.{how}")
    return spend is True


@contextmanager
def with_notices(step: str, limit_s: float, latest_output: Callable[[], str] = str) -> Iterator[None]:
    """Say now and then that a slow step still runs, when it will be stopped, and what it has said."""
    started, done = time.monotonic(), threading.Event()

    def give_notices() -> None:
        pause_s, shown = FIRST_NOTICE_S, ""
        while not done.wait(pause_s):
            say(f"  {step} is still running after {duration(time.monotonic() - started)} (limit {duration(limit_s)})")
            if (output := latest_output()) != shown:
                say(shown := output)
            pause_s = min(2 * pause_s, LONGEST_SILENCE_S)

    thread = threading.Thread(target=give_notices, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
