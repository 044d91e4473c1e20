"""The tables in files of any format, before any column has a role."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tfrl.logs._delimited import read_delimited
from tfrl.logs._format import HEADER
from tfrl.logs._json_lines import read_json
from tfrl.logs._packed import unpack_columns
from tfrl.logs._parquet import read_parquet
from tfrl.logs._sheets import read_sheet
from tfrl.logs._sources import Budget, FileOptions, find_paths, unpacked
from tfrl.tables.table import RawTable

__all__ = ["FileOptions", "read_tables"]


def read_tables(source: object, options: FileOptions, max_bytes: int | None = None) -> Iterator[tuple[str, RawTable]]:
    """Yields the format and the table of each file under a path, or a list of paths."""
    paths = find_paths(source)
    budget = Budget(paths, max_bytes)
    for file in (file for path, name in paths.items() for file in unpacked(path, name, budget, options)):
        if file.format == "text":
            part = read_delimited(file, options)
        elif file.format == "parquet":
            part = read_parquet(file, budget)
        else:
            part = (read_json if file.format == "json" else read_sheet)(file, options, budget)
        if HEADER not in part.columns and part.items is None:
            unpack_columns(part, budget)
        for name, value in file.partitions.items():
            cells = pa.array([value], pa.string()).take(np.zeros(len(part.numbers), np.int32))
            part.columns.setdefault(name, pa.chunked_array([cells]))
        yield file.format, part
