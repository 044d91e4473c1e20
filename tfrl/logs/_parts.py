"""From a source to its tables, whatever their formats."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfrl.internal import checks
from tfrl.logs._arrays import frame_columns
from tfrl.logs._build import Known
from tfrl.logs._delimited import Dialect, read_delimited
from tfrl.logs._format import AS_PLAIN_TABLE, HEADER, parse_header, restored
from tfrl.logs._json_lines import read_json
from tfrl.logs._parquet import read_parquet
from tfrl.logs._sources import Budget, File, find_paths, unpacked
from tfrl.logs._specs import merged
from tfrl.logs._table import Part, untyped
from tfrl.specs.serialization import from_plain


class Header(NamedTuple):
    """What files that tfrl wrote say about themselves. `extras` leads from a column's name to its extra's."""

    known: Known
    roles: dict[str, str]
    extras: dict[str, str]


def read_parts(
    source: Any, dialect: Dialect, is_text: Callable[[str], bool], max_bytes: int | None
) -> tuple[list[Part], Header | None]:
    if isinstance(source, pd.DataFrame):
        return [_from_frame(source)], None
    paths = find_paths(source)
    budget, parts, headers = Budget(paths, max_bytes), [], []
    for file in (file for path, name in paths.items() for file in unpacked(path, name, budget)):
        if file.format == "text":
            part = read_delimited(file, dialect, is_text)
        else:
            part = read_json(file, dialect.encoding, budget) if file.format == "json" else read_parquet(file, budget)
        if plain := parse_header(part.columns.get(HEADER, []), file.name):
            part, header = _restored(part, plain, file)
            headers.append(header)
        for name, value in file.partitions.items():
            part.columns.setdefault(name, untyped(np.array([value], object)).repeat(len(part.numbers)))
        parts.append(part)
    if headers and len(headers) < sum(len(part.numbers) > 0 for part in parts):
        raise ValueError("Only some of these files were written by tfrl. Read the others apart, and write them too.")
    return parts, _joint(headers) if headers else None


def _from_frame(frame: pd.DataFrame) -> Part:
    if parse_header(frame.get(HEADER, []), "The DataFrame"):
        raise ValueError(f"The DataFrame has a log's column {HEADER!r}, so give the path instead. {AS_PLAIN_TABLE}")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = frame_columns(frame.reset_index(levels) if levels else frame)
    categorical = frozenset(name for name, column in columns.items() if column.categorical)
    return Part(
        "the DataFrame", {name: column.cells for name, column in columns.items()}, frame.index, "row", categorical
    )


def _restored(part: Part, plain: dict[str, Any], file: File) -> tuple[Part, Header]:
    try:
        specs = [plain[name] and from_plain(plain[name]) for name in ("observation_spec", "action_spec")]
        extras = {column: name for name, column in plain["extras"].items()}
        facts = {name: plain[name] for name in ("guessed", "time_limit", "masses")}
        facts["min_probability"] = checks.optional(checks.fraction)("min_probability", plain.get("min_probability"))
        header = Header(Known(*specs, **facts), dict(plain["roles"]), extras)
        return restored(part, plain, delimited=file.format == "text"), header
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"The column {HEADER!r} of {file.name} is damaged ({error!r}).") from None


def _joint(headers: Sequence[Header]) -> Header:
    """A file that lacks another's role is refused later, by name."""
    facts, *names = zip(*headers, strict=True)
    roles, extras = ({key: value for one in dicts for key, value in one.items()} for dicts in names)

    def agreed(name: str) -> Any:
        values = {getattr(one, name) for one in facts}
        return values.pop() if len(values) == 1 else None

    known = Known(
        merged([one.observation_spec for one in facts]),
        merged([one.action_spec for one in facts]),
        grows=True,
        guessed=any(one.guessed for one in facts),
        time_limit=agreed("time_limit"),
        masses=agreed("masses"),
        min_probability=min(one.min_probability or 0 for one in facts) or None,
    )
    return Header(known, roles, extras)
