"""Read one spreadsheet cell as a number or a truth value, in any locale, and never by guessing."""

import re
from collections.abc import Iterable

LARGEST = 1e15
TRUTH_RULE = "Write 1 or 0, or true or false"
AMOUNT_RULE = "Write a cost in dollars, 0 or more, such as 0.68"
COUNT_RULE = "Write a whole number, 0 or more"

_EMPTY = {"", "null", "none", "nan", "na", "n/a", "#n/a", "-", "–", "—"}
_TRUE = (
    "true yes y t pass passed ok success vrai oui wahr ja verdadero verdadeiro vero sí waar sant sand sann tosi igaz "
    "prawda pravda истина doğru"
)
_FALSE = (
    "false no n f fail failed failure faux non falsch nein falso onwaar falskt falsk usann epätosi hamis "
    "fałsz nepravda ложь yanlış yanliş"
)
_TRUTHS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)

_THOUSANDS_MARK = {".": ",", ",": "."}  # for each decimal mark
_DECORATION = re.compile(r"US\$|USD|\$|[\s'’]", re.I)
# A number with its thousands grouped, for each decimal mark.
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?"),
    ",": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_PLAIN = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def is_empty(cell: str) -> bool:
    """Return whether the cell is blank, or holds a word for a missing value."""
    return cell.lower() in _EMPTY


def truth(cell: str) -> bool | None:
    """Return the cell as true or false, or None if it is empty. A ValueError says how to write it."""
    word = cell.lower()
    if word in _EMPTY:
        return None
    if re.fullmatch(r"[01]([.,]0*)?", word):
        return word[0] == "1"
    if word not in _TRUTHS:
        advice = "" if word.isascii() else ", or save the file as CSV UTF-8"
        raise ValueError(TRUTH_RULE + advice)
    return _TRUTHS[word]


def decimal_mark_of(amounts: Iterable[str], usual: str) -> str:
    """Return the mark that a column's first unambiguous cell uses, or else the usual one."""
    for cell in amounts:
        digits = _DECORATION.sub("", cell)
        marks = re.findall(r"[.,]", digits)
        if marks and not _AMBIGUOUS.fullmatch(digits):
            return str(marks[-1])
    return usual


def amount(cell: str, mark: str) -> float | None:
    """Return the cell as dollars, or None if it is empty. A ValueError says how to write it.

    No run costs a thousand dollars, so 1,234 in a column whose decimal mark is a point is refused.
    """
    if is_empty(cell):
        return None
    digits = _DECORATION.sub("", cell)
    thousands_mark = _THOUSANDS_MARK[mark]
    is_surely_grouped = mark in digits and _GROUPED[mark].fullmatch(digits)
    if thousands_mark in digits and not is_surely_grouped:
        raise ValueError(f"Write it with {mark!r} as the decimal mark, like the rest of the file")
    plain = digits.replace(thousands_mark, "").replace(mark, ".")
    return _number(plain, AMOUNT_RULE)


def count(cell: str) -> float | None:
    """Return the cell as a count, or None if it is empty. In a count, 1.234 and 1,234 can only be thousands."""
    if is_empty(cell):
        return None
    digits = _DECORATION.sub("", cell)
    for mark, grouped in _GROUPED.items():
        if grouped.fullmatch(digits):
            digits = digits.replace(_THOUSANDS_MARK[mark], "")
            break
    return _number(digits.replace(",", "."), COUNT_RULE)


def _number(digits: str, rule: str) -> float:
    if not _PLAIN.fullmatch(digits):
        raise ValueError(rule)
    return float(digits)
