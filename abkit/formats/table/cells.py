"""Read one spreadsheet cell as a number or a truth value, in any locale, and never by guessing."""

import math
import re
from collections.abc import Iterable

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

_DECORATION = re.compile(r"US\$|USD|\$|[\s'’]", re.I)
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?"),
    ",": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_PLAIN = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def is_empty(cell: str) -> bool:
    return cell.lower() in _EMPTY


def truth(cell: str) -> bool | None:
    word = cell.lower()
    if word in _EMPTY:
        return None
    if re.fullmatch(r"[01]([.,]0*)?", word):
        return word[0] == "1"
    if word not in _TRUTHS:
        advice = "" if word.isascii() else ", or save the file as CSV UTF-8"
        raise ValueError(f"Write 1 or 0, or true or false{advice}")
    return _TRUTHS[word]


def decimal_mark(amounts: Iterable[str], delimiter: str) -> str:
    """The mark that a column's unambiguous cells use; failing those, the one that its delimiter implies."""
    for cell in amounts:
        digits = _DECORATION.sub("", cell)
        if (marks := re.findall(r"[.,]", digits)) and not _AMBIGUOUS.fullmatch(digits):
            return str(marks[-1])
    return "," if delimiter == ";" else "."


def amount(cell: str, mark: str) -> float | None:
    """Dollars. No run costs a thousand, so 1,234 in a column of 1.234 is refused, not read as one."""
    if cell.lower() in _EMPTY:
        return None
    digits = _DECORATION.sub("", cell)
    other = "." if mark == "," else ","
    if other in digits and not (mark in digits and _GROUPED[mark].fullmatch(digits)):
        raise ValueError(f"Write it with {mark!r} as the decimal mark, like the rest of the file")
    return _number(digits.replace(other, "").replace(mark, "."), "Write a cost in dollars, 0 or more, such as 0.68")


def count(cell: str) -> float | None:
    """A whole number, so that 1.234 and 1,234 can only be thousands."""
    if cell.lower() in _EMPTY:
        return None
    digits = _DECORATION.sub("", cell)
    mark = next((mark for mark, grouped in _GROUPED.items() if grouped.fullmatch(digits)), None)
    if mark:
        digits = digits.replace("." if mark == "," else ",", "")
    return _number(digits.replace(",", "."), "Write a whole number, 0 or more")


def _number(digits: str, rule: str) -> float:
    if not _PLAIN.fullmatch(digits) or not math.isfinite(value := float(digits)) or value > 1e15:
        raise ValueError(rule)
    return value
