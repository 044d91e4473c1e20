"""Parquet, through pyarrow."""

from types import ModuleType
from typing import Any

import numpy as np

from tfrl.internal.extras import require_extra
from tfrl.logs._sources import Budget, LogFile
from tfrl.logs._table import RawTable


def read_parquet(file: LogFile, budget: Budget) -> RawTable:
    arrow, parquet = (require_extra(name, "parquet", "Reading Parquet") for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with file.open() as stream:
            reader = parquet.ParquetFile(stream)
            groups = [reader.metadata.row_group(i) for i in range(reader.num_row_groups)]
            chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
            # A run of equal values is stored as one, so the bytes alone don't tell the size.
            budget.spend(sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks), file.name)
            categorical = frozenset(x.name for x in reader.schema_arrow if arrow.types.is_dictionary(x.type))
            # Text stays a dictionary, or one long string would be copied for each row that has it.
            leaves = map(reader.schema.column, range(len(reader.schema)))
            texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
            table = parquet.ParquetFile(stream, read_dictionary=texts).read()
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"{file.name} can't be read as Parquet ({error}).") from None
    while any(map(arrow.types.is_struct, table.schema.types)):
        table = table.flatten()
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError(f"{file.name} has two columns of one name.")
    columns = {name: _cells(table[name], arrow) for name in table.column_names}
    return RawTable(file.name, columns, range(1, table.num_rows + 1), categorical=categorical)


def _cells(column: Any, arrow: ModuleType) -> np.ndarray:
    kind = column.type
    if arrow.types.is_dictionary(kind):
        column = column.unify_dictionaries().combine_chunks()
        values = _cells(arrow.chunked_array([column.dictionary]), arrow)
        values = np.append(values.astype(object), np.array(None)) if column.null_count else values
        return values[column.indices.fill_null(-1).to_numpy()]
    if arrow.types.is_decimal(kind):
        return _cells(column.cast(arrow.string()).cast(arrow.float64()), arrow) if kind.scale else _objects(column, int)
    if arrow.types.is_integer(kind) and column.null_count:  # As floats, ids would be rounded.
        return _objects(column, int)
    if arrow.types.is_nested(kind) and arrow.types.is_nested(getattr(kind, "value_type", kind)):
        return _objects(column, list)
    return np.asarray(column.to_numpy())


def _objects(column: Any, kind: type) -> np.ndarray:
    return np.fromiter((None if cell is None else kind(cell) for cell in column.to_pylist()), object, len(column))
