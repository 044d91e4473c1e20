"""tfrl's own file format: writing a log, and restoring its columns when it is read.

It is a plain table. The first cell of its first column, `tfrl`, is JSON that says what a table can't:

    format_version      2
    observation_spec    and action_spec, as `specs.serialization` writes them, with any table of items
    guessed             whether the action spec began as a guess
    time_limit          in steps, or null
    masses              whether the probability of a continuous action at its bound is a mass; null if unknown
    min_probability     the logging policy's floor; null if unknown, and absent in version 1
    roles               for each role, the name of its column; for observations, the prefix of their columns
    extras              from the name of each extra to that of its column
    columns             for each column: the dtype and the shape of a row, and how a cell is written

A cell is written as a "number", as "text", as a flat "list" of numbers, or as "json". CSV and TSV hold lists as
JSON. There, text that a spreadsheet would run or trim has an apostrophe before it.
"""

import csv
import dataclasses
import gzip
import io
import json
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from tfrl.internal.aliases import Json
from tfrl.internal.files import local_path, staged
from tfrl.logs._sources import FORMATS
from tfrl.specs.nests import leaves_by_path
from tfrl.specs.serialization import to_plain
from tfrl.tables.column import Cells
from tfrl.tables.names import escaped
from tfrl.tables.table import RawTable, Table

if TYPE_CHECKING:
    from tfrl.logs.log import Log

HEADER, FORMAT_VERSION = "tfrl", 2

AS_PLAIN_TABLE = "Without that column it is read as a plain table, with any apostrophes that tfrl put before text."

_Stream: TypeAlias = IO[bytes] | gzip.GzipFile
_CHUNK_NUMBERS = 2**20  # About how many are Python objects at one time.


def parse_header(cells: Cells, name: str) -> dict[str, Json] | None:
    """The header in the cells of the column `tfrl`, or None if they hold something else."""
    found = pd.Series(np.asarray(cells, object)).dropna()
    texts = {text for text in found if isinstance(text, str) and text.startswith('{"format_version"')}
    if len(texts) > 1:
        raise ValueError(
            f"{name} joins logs that tfrl wrote with different columns or specs. Read them as separate files."
        )
    if len(cells) and found.empty:
        raise ValueError(f"{name} has lost the header in its column {HEADER!r}. {AS_PLAIN_TABLE}")
    if not texts:
        return None
    try:
        header: dict[str, Json] = json.loads(texts.pop())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The column {HEADER!r} of {name} is damaged ({error}).") from None
    if header["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{name} has format version {header['format_version']}, but this tfrl reads up to {FORMAT_VERSION}. "
            "Upgrade tfrl."
        )
    return header


def restored(part: RawTable, header: dict[str, Json], *, delimited: bool) -> RawTable:
    """Gives each column the dtype and the shape that it had before it was written."""
    table, columns = Table([part]), dict(part.columns)
    del columns[HEADER]
    for name, how in header["columns"].items():
        # A CSV's text stays as it is, with its spaces.
        cells = part.columns[name] if name in part.columns else table.column(name).cells
        if how["as"] == "text":
            texts = [cell if isinstance(cell, str) else "" for cell in np.asarray(cells)]
            columns[name] = np.array([text.removeprefix("'") for text in texts] if delimited else texts, object)
        elif how["as"] == "json":
            texts = [cell.removeprefix("'") if isinstance(cell, str) else "null" for cell in np.asarray(cells)]
            columns[name] = np.fromiter(map(json.loads, texts), object, len(texts))
        else:
            columns[name] = _numbers(table, name, cells, np.dtype(how["dtype"]), how["shape"])
        if np.dtype(how["dtype"]).kind in "mM":
            columns[name] = columns[name].astype(how["dtype"])
    return dataclasses.replace(part, columns=columns)


def _numbers(table: Table, name: str, cells: Cells | pa.ChunkedArray, dtype: np.dtype, shape: list[int]) -> Cells:
    """Casts the cells back. If edits by hand prevent that, they stay as they are, so that validation names the row."""
    cells = table.column(name).unboxed().cells if shape else cells
    dtype = np.dtype(np.int64) if dtype.kind in "mM" else dtype
    try:
        if isinstance(cells, pa.ChunkedArray):
            return np.asarray(
                cells.cast(pa.from_numpy_dtype(np.float64 if dtype.kind == "f" else dtype)),
                dtype if dtype.kind == "f" or not cells.null_count else object,
            )
        with np.errstate(invalid="ignore", over="ignore"):
            values = cells.astype(dtype).reshape(len(cells), *shape)
    except (ValueError, TypeError, OverflowError):
        return cells
    return values if dtype.kind == "f" or np.array_equal(values.ravel(), cells.ravel()) else cells


def write(log: "Log", path: str | os.PathLike[str]) -> None:
    path = local_path(path)
    packing = path.suffix.lower() if path.suffix.lower() in (".gz", ".zip") else ""
    inner = Path(path.stem if packing else path.name)
    if packing and not inner.suffix:
        inner = inner.with_suffix(".csv")
    suffix = inner.suffix.lower()
    if not suffix or FORMATS.get(suffix, "sheet") == "sheet":
        raise ValueError(f"{path} must end in .csv, .tsv, .jsonl or .parquet, perhaps followed by .gz or .zip.")
    columns, header = _layout(log)
    writer = {"text": _write_delimited, "json": _write_json, "parquet": _write_parquet}[FORMATS[suffix]]
    with staged(path) as draft:
        if packing == ".zip":
            archive = zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED)
            with archive, archive.open(f"log{suffix}", "w", force_zip64=True) as member:
                writer(member, columns, header, suffix)
        else:
            # Given only the draft, gzip would store that as the name to unpack to.
            with draft.open("wb") as file, gzip.GzipFile(inner.name, "wb", 6, file) if packing else file as stream:
                writer(stream, columns, header, suffix)


def _layout(log: "Log") -> tuple[dict[str, np.ndarray], dict[str, Json]]:
    """The columns to write, by name, and the header that describes them."""
    episodes = log.episodes
    arrays = {
        "episode": None if log.has_pages else log.episode_ids,
        "step": None if log.episode_ids is None or log.has_pages else episodes.unordered(episodes.steps),
        "slate": log.episode_ids if log.has_pages else None,
        "position": None if log.positions is None else log.positions + 1,
        "observation": log.observations,
        "action": log.actions,
        "probability": log.probabilities,
        "reward": log.rewards,
        "next_observation": log.next_observations,
        "terminated": log.terminated,
        "truncated": log.truncated,
    }
    columns: dict[str, np.ndarray] = {}
    for role, nest in arrays.items():
        for path, leaf in leaves_by_path(nest, (role,)):
            if columns.setdefault(name := ".".join(map(str, path)), leaf) is not leaf or name != name.strip():
                raise ValueError(f"The column {name!r} can't be written: its name is taken, or ends in a space.")
    extras = {}
    for key, values in log.extras.items():
        name = escaped(str(key).strip())
        while name in (HEADER, *columns) or name.casefold().partition(".")[0] in arrays.keys() - {"slate", "position"}:
            name = f"extra.{name}"
        extras[str(key)], columns[name] = name, values
    header = {
        "format_version": FORMAT_VERSION,
        "observation_spec": None if log.observations is None else to_plain(log.observation_spec),
        "action_spec": to_plain(log.action_spec),
        "guessed": log.meta.guessed,
        "time_limit": log.meta.time_limit,
        "masses": log.meta.masses,
        "min_probability": log.meta.min_probability,
        "roles": {role: role for role, nest in arrays.items() if nest is not None},
        "extras": extras,
        "columns": {
            name: {"dtype": values.dtype.str, "shape": values.shape[1:], "as": _form(values)}
            for name, values in columns.items()
        },
    }
    return columns, header


def _form(values: np.ndarray) -> str:
    if values.dtype.kind in "biufmM":
        return "number" if values.ndim == 1 else "list"
    return "text" if values.ndim == 1 and pd.api.types.infer_dtype(values, skipna=False) == "string" else "json"


def _cells(values: np.ndarray, form: str) -> list[Json]:
    if form == "json":
        return [json.dumps(cell, default=_plain) for cell in values]
    if values.dtype.kind in "mM":
        values = values.astype(np.int64)
    elif values.dtype.kind == "f" and np.isnan(values).any():
        values = np.where(np.isnan(values), None, values.astype(object))  # type: ignore[call-overload]
    return list((values.reshape(len(values), -1) if form == "list" else values).tolist())


def _plain(value: object) -> Json:
    """What JSON can't hold becomes text."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _chunks(columns: dict[str, np.ndarray], header: dict[str, Json]) -> Iterator[dict[str, list[Json]]]:
    rows = len(columns["reward"])
    size = max(_CHUNK_NUMBERS * rows // sum(values.size for values in columns.values()), 1)
    for start in range(0, rows, size):
        chunk = {name: _cells(x[start : start + size], header["columns"][name]["as"]) for name, x in columns.items()}
        yield {HEADER: [None if start else json.dumps(header)] + [None] * (len(chunk["reward"]) - 1), **chunk}


def _write_delimited(stream: _Stream, columns: dict[str, np.ndarray], header: dict[str, Json], suffix: str) -> None:
    spellings = {"list": json.dumps, "text": escaped, "json": escaped}
    # The mark makes Excel read it as UTF-8.
    with io.TextIOWrapper(stream, "utf-8-sig", newline="") as text:
        writer = csv.writer(text, delimiter="\t" if suffix in (".tsv", ".tab") else ",", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow([HEADER, *columns])
        for chunk in _chunks(columns, header):
            for name, how in header["columns"].items():
                if how["as"] in spellings:
                    chunk[name] = list(map(spellings[how["as"]], chunk[name]))  # type: ignore[call-overload]
            writer.writerows(zip(*chunk.values(), strict=True))


def _write_json(stream: _Stream, columns: dict[str, np.ndarray], header: dict[str, Json], _: str) -> None:
    for chunk in _chunks(columns, header):
        rows = (zip(chunk, row, strict=True) for row in zip(*chunk.values(), strict=True))
        records = ({name: cell for name, cell in row if cell is not None or name != HEADER} for row in rows)
        stream.write("".join(f"{json.dumps(record)}\n" for record in records).encode())


def _write_parquet(stream: _Stream, columns: dict[str, np.ndarray], header: dict[str, Json], _: str) -> None:
    rows = len(columns["reward"])
    arrays = {HEADER: pa.concat_arrays([pa.array([json.dumps(header)]), pa.nulls(rows - 1, pa.string())])}
    for name, values in columns.items():
        form = header["columns"][name]["as"]
        if form == "list":
            offsets = np.arange(rows + 1) * (values.size // rows)
            arrays[name] = pa.LargeListArray.from_arrays(offsets, values.ravel())
        else:
            arrays[name] = pa.array(values if values.dtype.kind in "biuf" else _cells(values, form))
    parquet.write_table(pa.table(arrays), stream)
