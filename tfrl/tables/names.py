"""Finding columns by their names, however those are spelt."""

import fnmatch
import functools
import re
from collections.abc import Sequence
from typing import TypeAlias

from tfrl.tables.spelling import tidy

ColumnNames: TypeAlias = str | dict[str, str]  # One column's name, or several by their keys in the observation.
_UNSAFE = re.compile(r"[=+\-@'\s]|$")


@functools.lru_cache(2**14)
def plain_name(name: str) -> str:
    """Normalises a name, so that "Propensity Score" and "propensity-score" are both "propensity_score"."""
    return re.sub(r"[\s\-]+", "_", tidy(name).casefold())


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(name == one or fnmatch.fnmatchcase(plain_name(name), plain_name(one)) for one in patterns)


def columns_of(*roles: ColumnNames) -> list[str]:
    """All the names, in order."""
    return [name for found in roles for name in ([found] if isinstance(found, str) else found.values())]


def column_named(names: Sequence[str], name: str) -> str | None:
    """The column with that name or, if there is only one, with that name in another style: userId for user_id."""
    if name in names:
        return name
    alike = [column for column in names if _squeezed(column) == _squeezed(name)]
    return alike[0] if len(alike) == 1 else None


def columns_named(names: Sequence[str], name: str) -> ColumnNames | None:
    """That column, or those that the name is the stem of: obs_0 and obs_1, or user.age and user.os."""
    if found := column_named(names, name):
        return found
    stem = re.escape(plain_name(name))
    numbered = [
        (m[1], column) for column in names if (m := re.fullmatch(rf"{stem}[_.\[]?(\d+)\]?", plain_name(column)))
    ]
    dotted = {
        column[len(name) + 1 :]: column for column in names if column.casefold().startswith(f"{name.casefold()}.")
    }
    return dotted if len(dotted) > len(numbered) else dict(sorted(numbered, key=lambda pair: int(pair[0]))) or None


@functools.lru_cache(2**14)
def _squeezed(name: str) -> str:
    return re.sub(r"(?<=[^\W\d_])_(?=[^\W\d_])", "", plain_name(name))


def escaped(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula, or trim."""
    return f"'{text}" if _UNSAFE.match(text) else text
