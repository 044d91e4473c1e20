"""Telling a column of names from one of numbers with a few blanks or typos."""

import re

import numpy as np

from tfrl.tables import spelling

_FEW = 20  # Among up to this many prices, a word is one more offer.
_NAME = re.compile(rf"{spelling.UNIT}|\..*\.|^0\d|^\(")  # As an action, 10%, 10.100.100.101, 001.002 or (1) is a name.
_ERROR = re.compile(r"#.*[!?A]|NaN|NULL|\\N")  # As a spreadsheet or a database writes that there is no value.


def are_names(distinct: np.ndarray, counts: np.ndarray, *, untyped: bool, actions: bool) -> bool:
    """For a column's distinct values and their counts. They are `untyped` if they come from a file with only text."""
    words = [value for value in distinct.tolist() if isinstance(value, str | bytes)]
    if actions and words and not untyped:
        return True
    present = np.array([not spelling.is_missing(value) for value in distinct], bool)
    texts, counts = [spelling.as_text(value) or "0.5" for value in distinct[present].tolist()], counts[present]
    if not texts:
        return actions and bool(words)
    if untyped and {text.lower() for text in texts} <= {"true", "false"}:
        return False

    numbers = spelling.look_like_numbers(texts)
    numerals = [text for text, number in zip(texts, numbers, strict=True) if number]
    fractions = sum("." in text or "," in text for text in numerals)
    ids = np.array([bool(spelling.CODE.fullmatch(text)) for text in texts])
    if ids.any() and (not fractions or counts[ids].sum() >= counts.sum() / 2):
        return True
    if actions and not any(_ERROR.fullmatch(str(word)) for word in words):
        others = not (numbers.all() and present.all())  # Among numbered items, "gift" and "none" are items.
        if (others and (not fractions or len(texts) <= _FEW)) or any(map(_NAME.search, numerals)):
            return True
    # Most cells are words, and more of the values are words than are fractions.
    return bool(counts[numbers].sum() <= counts.sum() / 2 and fractions < len(texts) - len(numerals))
