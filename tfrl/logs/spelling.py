"""Parsing the text of a cell as a number, an id or a list."""

import json
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

CODE = r"0\d+|-?\d{16,}"  # Digits that a number would lose: a leading zero, or more than a float holds.

_MISSING = ["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"]
# Numbers as spreadsheets show them: 1,5 and 1,234.5 and 12% and $3 and (4).
_DRESSED_NUMBER = r"[(\s$€£¥+\-−]*(?:\d+(?:[\s,.'’]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?[\s%$€£¥)\-]*"  # noqa: RUF001
_TRUTHS = {"true": True, "false": False}
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,18})(\.0)?")  # Beside a blank, pandas writes 101 as 101.0.
_START = r"[\[(\s]*(np\.|array|[-.\d]|nan|true|false)"
_LIST = re.compile(rf"\[\]|\[{_START}.*\]|\({_START}.*,.*\)|\{{[\"'].*\}}", re.IGNORECASE | re.DOTALL)
_AS_JSON = str.maketrans("()", "[]")


def mostly_numbers(texts: pd.Series, counts: np.ndarray | int = 1) -> bool:
    """Whether most cells, apart from those that say that a value is missing, are numbers in some spelling."""
    present = ~texts.str.lower().isin(_MISSING)
    return bool((counts * (present & _look_like_numbers(texts))).sum() > (counts * present).sum() / 2)


def are_names(texts: pd.Series, counts: np.ndarray, *, actions: bool) -> bool:
    """Whether these distinct cells of a file without types are categories, and not numbers with a few typos."""
    if texts.str.lower().isin(_TRUTHS).all():
        return False
    if texts.str.fullmatch(CODE).any():
        return True
    if actions and (integers := texts.str.fullmatch(r"-?\d+")).any() and not integers.all():
        others = texts[~integers]  # Among numbered items, "gift" is an item, but #N/A is an error.
        if not (_look_like_numbers(others) | others.str.fullmatch("#.*[!?A]|NaN")).any():
            return True
    return not mostly_numbers(texts, counts)


def are_numbers_as_text(texts: pd.Series) -> bool:
    """Whether distinct cells that have the type of text are plainly numbers that were never parsed."""
    gaps = texts.isin(["", "?", "-", "#N/A"])
    numbers = texts[~gaps]
    plain = len(numbers) > 0 and numbers.str.fullmatch(r"-?(0|[1-9]\d{0,14})([.,]\d+)?").all()
    return bool(plain and (gaps.any() or numbers.str.contains("[.,]").any()))


def as_numbers(distinct: np.ndarray, decimal: str = ".") -> np.ndarray:
    """Parses each value as a number, with NaN for whatever isn't one."""
    marks = str.maketrans(",.", ".,") if decimal == "," else {}
    values = [_TRUTHS.get(x.lower(), x.translate(marks)) if isinstance(x, str) else x for x in distinct.tolist()]
    values = [str(value) if type(value) is int and abs(value) >= 2**63 else value for value in values]
    parsed = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy()
    return parsed if parsed.dtype.kind in "biuf" else parsed.astype(np.float64)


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


def is_list(cell: object) -> bool:
    """Whether it is several numbers, or text that spells them. An interval such as [18, 25) isn't."""
    return bool(_LIST.fullmatch(cell.strip())) if isinstance(cell, str) else isinstance(cell, list | tuple | np.ndarray)


def as_array(cell: object) -> np.ndarray:
    """From a list, or from its text as JSON or Python writes it. Raises a `ValueError` for anything else."""
    if isinstance(cell, str):
        if "np." in cell:
            cell = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", cell)
        cell = json.loads(cell.translate(_AS_JSON).replace(",]", "]").lower().replace("nan", "NaN"))
    if not (array := np.asarray(cell)).ndim:
        raise ValueError("It is no list.")
    return array


def lookalikes(texts: Iterable[str]) -> list[str]:
    """The first group of texts that differ only in case, width, spaces or a final period, and so may be typos."""
    spellings: dict[str, list[str]] = {}
    for text in texts:
        spellings.setdefault(unicodedata.normalize("NFKC", text).casefold().strip().rstrip("."), []).append(text)
    return next((group for group in spellings.values() if len(group) > 1), [])


def remedy_for(cell: object, decimal: str) -> str:
    """Advice on how to write a cell that should have been a number."""
    if not isinstance(cell, str):
        return ""
    if "%" in cell:
        return " Write percentages as plain numbers: 0.25 for 25%."
    if decimal == "." and re.search(r"\d,\d", cell):
        return " For decimal commas, give the option decimal as ','. Thousands must have no separator."
    return f" Write it plainly, such as -1234{decimal}5."


def _look_like_numbers(texts: pd.Series) -> pd.Series:
    return np.isfinite(pd.to_numeric(texts, errors="coerce").astype(float)) | texts.str.fullmatch(_DRESSED_NUMBER)
