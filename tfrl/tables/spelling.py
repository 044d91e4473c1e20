"""Parsing the text of a cell as a number, an id or a list."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# How a table's 1.234 and 1,234 are read: by its decimal mark; as neither, if it is "unsure"; or if it is "plain", the
# first as a fraction and the second as neither.
Shown: TypeAlias = Literal[".", ",", "plain", "unsure"]

MISSING = frozenset(["", "?", "-", "--", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"])
CODE = re.compile(
    r"0\d+|-?\d{16,}(\.0)?|\+\d{7,}|\d{2,}[eE]\d+|\d[eE]\d{3,}"
)  # Ids that a number would change: 007, +4412345678, 12e34.
_DATE = r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?([-/.])\d\d?\2(\d{4}|\d\d)"
_DATE += r"|\d\d?[ -][^\W\d]{3,9}[ -]\d{2,4}|[A-Z][a-z]{2,8} \d\d?, \d{4}"
TIME = re.compile(rf"(?:\w{{3}}, )?({_DATE}|\d+ days?)([T ,].*)?|\d\d?:\d\d:\d\d.*")
UNIT = "[%$€£¥₹]"

_TRUTHS = {"true": 1, "false": 0}
_ANSWERS = {
    word: truth
    for truth, words in enumerate(["false no f n falsch faux falso", "true yes t y wahr vrai verdadero vero"])
    for word in words.split()
}
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,18})(\.0)?")  # Beside a blank, pandas writes 101 as 101.0.
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # A fraction in one country, and thousands in another.
_SIMPLE = re.compile(r"-?[0-9]+(\.([0-9]{1,2}|[0-9]{4,}))?")
_START = r"[\[(\s]*(np\.|array|[-.\d]|nan|null|none|true|false)"
_LIST = re.compile(
    rf"\[\]|\[{_START}.*\]|\({_START}.*, .*\)|\(.*,\)|\{{([\"'].*|[-\d.,{{}} ]+)\}}", re.IGNORECASE | re.DOTALL
)
_AS_JSON = str.maketrans("(){}", "[][]")
_AS_ASCII = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212\u066b\u066c", "''\"\"---.,")


class Decimal(NamedTuple):
    """The decimal mark that the user has `given`, if any, and a function for what the table has `shown`."""

    given: str | None = None
    shown: Callable[[], Shown] = lambda: "plain"


PLAIN = Decimal()


def tidy(text: str) -> str:
    """Without spaces around it, and with one spelling for each accent."""
    return unicodedata.normalize("NFC", text.strip())


def is_missing(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower() in MISSING


def as_numbers(values: np.ndarray, decimal: Decimal = PLAIN, *, answers: bool = True) -> np.ndarray:
    """Parses the distinct values of one column. A missing one is NaN, and whatever else is no number is infinite.

    If no number but 0 and 1 is among them, true and false are those; and with `answers`, so are yes and no.
    """
    cells, numbers = values.tolist(), np.full(len(values), np.inf)
    texts, words, truths = dict[int, str](), dict[int, str](), _ANSWERS if answers else _TRUTHS
    for i, cell in enumerate(cells):
        if not isinstance(cell, str):
            numbers[i] = float(cell) if hasattr(cell, "__float__") and abs(cell) < 1e308 else np.inf
        elif (word := cell.strip().lower()) in MISSING:
            numbers[i] = np.nan
        else:
            (words if word in truths else texts)[i] = word
    if all(map(_SIMPLE.fullmatch, texts.values())) and decimal.given != ",":
        numbers[list(texts)] = list(map(float, texts.values()))
    else:
        numbers[list(texts)] = _Numerals(list(texts.values())).values(decimal)
    if words and np.isin(numbers[np.isfinite(numbers)], [0, 1]).all():
        numbers[list(words)] = [truths[word] for word in words.values()]
    if np.all(np.abs(numbers) < 2**63) and not np.any(numbers % 1):  # The largest need their own digits.
        exact = [as_id(cell) if abs(x) >= 2**53 else int(x) for cell, x in zip(cells, numbers.tolist(), strict=True)]
        if all(type(x) is int for x in exact):
            return np.array(exact, np.int64)
    return numbers


def look_like_numbers(texts: Sequence[str]) -> np.ndarray:
    """Whether each is a number as some country or spreadsheet writes it."""
    point, comma = _Numerals(texts).fits.values()
    return np.asarray(point | comma)


def proven_mark(texts: Sequence[str]) -> str | None:
    """The decimal mark that a column's cells prove, if they are all numbers."""
    point, comma = _Numerals([text for text in texts if not is_missing(text)]).fits.values()
    return None if point.all() == comma.all() else "." if point.all() else ","


class _Numerals:
    """One column's numbers as they are shown: 1,234.5, 1.234,5, 1 234,5, 12%, $3 or (4)."""

    def __init__(self, texts: Sequence[str]) -> None:
        shown = pa.array([text if text.isascii() else _in_ascii(text) for text in texts], pa.string())
        self._units = np.full(len(texts), "", object)
        if _matches(shown, rf"{UNIT}|\(").any():
            self._units = pc.replace_substring_regex(shown, f"[^{UNIT[1:]}", "").to_numpy(False)
            shown = pc.replace_substring_regex(shown, rf"^([(+-]?){UNIT} *| *{UNIT}(\)?)$", r"\1\2")
            shown = pc.replace_substring_regex(shown, r"^\((.*)\)$", r"-\1")
            shown = pc.replace_substring_regex(shown, r"^-$", "0")  # An accountant's zero is $ -.
        self._bare = pc.ascii_trim_whitespace(shown)
        self.fits = {mark: _matches(self._bare, _number_pattern(mark)) for mark in ".,"}

    def values(self, decimal: Decimal) -> np.ndarray:
        lead, either = int(self.fits["."].sum()) - int(self.fits[","].sum()), _matches(self._bare, _EITHER)
        told = decimal.given or ("." if lead > 0 else "," if lead < 0 else decimal.shown() if either.any() else ".")
        mark, other = (",", ".") if told == "," else (".", ",")
        # A column that shows fractions has separators for thousands only if some cell has both.
        doubtful = told == "plain" or (lead != 0 and not _matches(self._bare, f"[{other}].*[.,]").any())
        good = self.fits[mark] & ~(either & ((told == "unsure") | (doubtful & _matches(self._bare, f"[{other}]"))))
        plain = pc.replace_substring(pc.replace_substring_regex(self._bare, f"[{other}' ]", ""), mark, ".")
        numbers = np.full(len(good), np.inf)
        numbers[good] = plain.filter(good).cast(pa.float64()).to_numpy()
        if len(units := self._units[good & (numbers != 0)]) and units.any():
            kinds, counts = np.unique(units, return_counts=True)
            numbers[(self._units != kinds[counts.argmax()]) & (numbers != 0)] = np.inf  # 50 beside 50%, or $ beside €.
        return np.where(self._units == "%", numbers / 100, numbers)


def _number_pattern(mark: str) -> str:
    between = "[,' ]" if mark == "." else "[.' ]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({between}\d{{3}})+|[1-9]\d?({between}\d\d)+{between}\d{{3}})"  # Or as in India.
    return rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern).to_numpy(False))


def _in_ascii(text: str) -> str:
    text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode()).translate(_AS_ASCII)
    return re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def as_id(value: object) -> int | str | None:
    """An int64 if the value is one exactly, None for any other float, and otherwise text."""
    if isinstance(value, float | np.floating):
        # A larger float has lost the id's last digits.
        return int(value) if abs(float(value)) < 2**53 and not value % 1 else None
    if isinstance(value, str) and (match := _INTEGER.fullmatch(value)):
        value = int(match[1])
    if isinstance(value, int | np.integer | np.bool_) and -(2**63) <= int(value) < 2**63:
        return int(value)
    return str(value)


def as_text(value: object) -> str | None:
    """A category's name. It is None for a float that has lost an id's digits."""
    if isinstance(value, str) or (isinstance(value, float) and value % 1):
        return str(value)
    return None if (name := as_id(value)) is None else str(name)


def is_list(cell: object) -> bool:
    """Whether it is several numbers, or text that spells them. An interval such as [18, 25) isn't."""
    return bool(_LIST.fullmatch(cell.strip())) if isinstance(cell, str) else isinstance(cell, list | tuple | np.ndarray)


def as_array(cell: object) -> np.ndarray:
    """From a list, or from its text as JSON or Python writes it. Raises a `ValueError` for anything else."""
    if isinstance(cell, str):
        if "np." in cell:
            cell = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", cell)
        cell = json.loads(re.sub("nan|none|null", "NaN", cell.translate(_AS_JSON).replace(",]", "]").lower()))
    if not (array := np.asarray(cell)).ndim:
        raise ValueError("It is no list.")
    return array


def lookalikes(texts: Iterable[str]) -> list[str]:
    """The first group of texts that differ only in case, width, spaces or punctuation's form, and so may be typos."""
    spellings: dict[str, list[str]] = {}
    for text in texts:
        spellings.setdefault((text if text.isascii() else _in_ascii(text)).casefold().strip().rstrip("."), []).append(
            text
        )
    return next((group for group in spellings.values() if len(group) > 1), [])


def remedy_for(cell: object) -> str:
    """Advice on how to write a cell that should have been a number."""
    if not isinstance(cell, str) or is_missing(cell):
        return ""
    if re.search(UNIT, cell):
        return " Write all of a column as percentages, or in one currency, or as plain numbers."
    if re.search(r"\d[.,]\d", cell):
        return " Write the column with one decimal mark and no marks for thousands, or give the option decimal."
    return " Write it plainly, such as -1234.5."
