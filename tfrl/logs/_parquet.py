"""Parquet, through pyarrow."""

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from tfrl.logs._sources import Budget, LogFile
from tfrl.tables.table import RawTable


def read_parquet(file: LogFile, budget: Budget) -> RawTable:
    try:
        with file.open() as stream:
            reader = parquet.ParquetFile(stream)
            groups = [reader.metadata.row_group(i) for i in range(reader.num_row_groups)]
            chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
            # A run of equal values is stored as one, so the bytes alone don't tell the size.
            budget.spend(sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks), file.name)
            categorical = frozenset(x.name for x in reader.schema_arrow if pa.types.is_dictionary(x.type))
            # Text stays a dictionary, or one long string would be copied for each row that has it.
            leaves = map(reader.schema.column, range(len(reader.schema)))
            texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
            table = parquet.ParquetFile(stream, read_dictionary=texts).read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file.name} can't be read as Parquet ({error}).") from None
    if table.column_names == ["item"] or {"id_", "t_started", "is_terminated"} <= set(table.column_names):
        raise ValueError(
            f"{file.name} is in RLlib's episode format, which tfrl doesn't read. Record it as columns, with "
            "output_write_episodes=False."
        )
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError(f"{file.name} has two columns of one name.")
    columns = {name: _cells(table[name]) for name in table.column_names}
    return RawTable(file.name, columns, range(1, table.num_rows + 1), categorical=categorical)


def _cells(column: pa.ChunkedArray) -> np.ndarray:
    kind = column.type
    if pa.types.is_dictionary(kind):
        column = column.unify_dictionaries().combine_chunks()
        values = _cells(pa.chunked_array([column.dictionary]))
        values = np.append(values.astype(object), np.array(None)) if column.null_count else values
        return values[column.indices.fill_null(-1).to_numpy()]
    if getattr(kind, "extension_name", None) == "arrow.uuid":
        return _objects(column, str)
    if pa.types.is_decimal(kind):
        return _cells(column.cast(pa.string()).cast(pa.float64())) if kind.scale else _objects(column, int)
    if pa.types.is_integer(kind) and column.null_count:  # As floats, ids would be rounded.
        return _objects(column, int)
    if pa.types.is_nested(kind) and pa.types.is_nested(getattr(kind, "value_type", kind)):
        return _objects(column, list)
    return np.asarray(column.to_numpy())


def _objects(column: pa.ChunkedArray, kind: type) -> np.ndarray:
    return np.fromiter((None if cell is None else kind(cell) for cell in column.to_pylist()), object, len(column))
