"""Columns of ids, and of lists of ids such as words or candidates."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfrl.specs import IdSpec
from tfrl.specs.ids import id_text, is_sequence
from tfrl.tables import spelling
from tfrl.tables.column import Column

_BRACKETED = re.compile(r"\[.*\]|\{.*\}|\(.*,.*\)|\(\)", re.DOTALL)
_OF_TEXTS = re.compile(r"""\[\s*(np\.str_\()?["'].*\]""", re.DOTALL)
_MEMBER = re.compile(r"""(?:np\.\w+\()?(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s,;()]+))""")
_SEPARATORS = re.compile(r"[\s,;]+")
_SAMPLE = 200  # The cells that show whether a column holds lists.


def members(text: str) -> list[str]:
    """The ids in one cell: a list as JSON, Python or NumPy writes it, or ids between |, commas or spaces."""
    if spelling.is_missing(text := spelling.tidy(text)):
        return []
    if not _BRACKETED.fullmatch(text):
        if text.startswith(('["', "['")):
            raise ValueError("starts as a list does, but doesn't end so")
        return [_whole(x) for x in (map(str.strip, text.split("|")) if "|" in text else _SEPARATORS.split(text)) if x]
    try:
        return list(map(id_text, json.loads(f"[{text[1:-1]}]")))
    except (json.JSONDecodeError, RecursionError):
        found = _MEMBER.findall(text[1:-1])
    if any(bare == "..." for *_, bare in found):
        raise ValueError("was cut short with ... when it was saved")
    return [re.sub(r"\\(['\"\\])", r"\1", double or single) or _whole(bare) for double, single, bare in found]


def holds_words(column: Column) -> bool:
    """Whether each cell is a list of texts that aren't numbers."""
    if column.numeric:
        return False
    lists = [cell for cell in _head(column) if is_sequence(cell) or _OF_TEXTS.fullmatch(str(cell))]
    texts = [x for cell in lists[:20] for x in (members(cell) if isinstance(cell, str) else cell) if isinstance(x, str)]
    return any(not number and not spelling.is_missing(x) for x, number in zip(texts, _numerals(texts), strict=True))


def id_spec(column: Column) -> IdSpec:
    """It is of lists if the cells are, or if most of them have a | or three words."""
    cells = _head(column)
    texts = [cell for cell in cells if isinstance(cell, str) and cell]
    several = [bool(_BRACKETED.fullmatch(x) and x[0] == "[") or "|" in x or len(x.split()) > 2 for x in texts]
    return IdSpec(column.lists or any(map(is_sequence, cells)) or 2 * sum(several) > len(texts), columns=column.names)


def id_values(column: Column, spec: IdSpec) -> np.ndarray:
    """`[N]`: each id as text, or each list as a tuple of them. A blank is "", or an empty tuple."""
    if not spec.many:
        codes, distinct = column.categories(blank=True)
        texts = map(id_text, distinct.tolist())
        return np.array(list(map(_whole, texts) if column.as_spelt().untyped else texts), object)[codes]
    name = functools.lru_cache(None)(id_text)  # So that equal ids are one object.
    cells: Any = column.as_spelt().cells
    rows = np.arange(len(cells))
    if isinstance(cells, pd.Categorical):  # Each text is parsed once.
        rows, cells = cells.codes, [*cells.categories, None]
    lists = np.empty(len(cells), object)
    for i, cell in enumerate(cells):
        try:
            found = members(cell) if isinstance(cell, str) else cell if is_sequence(cell) else [cell]
            lists[i] = tuple(filter(None, map(name, found.tolist() if isinstance(found, np.ndarray) else found)))
        except (TypeError, ValueError) as error:
            cause = f" It {error}." * (type(error) is ValueError)
            raise column.cell_error(int((rows == i).argmax()), cell, "a list of ids", cause) from None
    return lists[rows]


def _whole(text: str) -> str:
    """Beside a blank, pandas writes the id 8 as 8.0."""
    return str(spelling.as_id(text)) if text.endswith(".0") else text


def _head(column: Column) -> list[Any]:
    cells = column.cells
    return list(cells[:_SAMPLE] if cells.ndim > 1 else cells[np.flatnonzero(~pd.isna(cells))[:_SAMPLE]])


def _numerals(texts: Sequence[str]) -> np.ndarray:
    return spelling.look_like_numbers(texts) if texts else np.zeros(0, bool)
