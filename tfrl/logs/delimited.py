"""CSV and its kin, read by pandas's C parser. A first look at the top rows tells it which columns to keep as text."""

import contextlib
import csv
import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfrl.logs._format import HEADER, text_columns
from tfrl.logs._sources import LogFile
from tfrl.logs._table import RawTable, untyped
from tfrl.logs.columns import Cells
from tfrl.logs.spelling import CODE

SHAPE_HELP = "The header must be the first row, with no title above it, and all rows must be as wide."

_ENCODING_HELP = "Save it in UTF-8, or give the option encoding, such as cp1252 or utf-16."
_TABLE_HELP = (
    f"{SHAPE_HELP} Numbers with commas need quotes or another separator. If all that holds, give the option separator."
)
_SEPARATORS, _SAMPLE = ",;\t|", 1000
# From 3.1 on, pandas always parses floats exactly.
_EXACT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}
_NO_WORD = re.compile(r"[-+\d.,e]*|[+-]?(nan|inf|infinity)|true|false", re.IGNORECASE)


class Dialect(NamedTuple):
    separator: str | None
    decimal: str
    encoding: str


def read_delimited(file: LogFile, dialect: Dialect, is_text: Callable[[str], bool]) -> RawTable:
    """Reads a table. Columns whose name passes `is_text` keep their spelling, even if they look like numbers."""
    with explained(file.name, dialect.encoding):
        skipped, separator = _start(file, dialect)
        spaces, zeros = _padding(file, separator, dialect.encoding)

        def parse(**options: Any) -> pd.DataFrame:
            with warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)  # It would drop cells.
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                return pd.read_csv(
                    file.open() if isinstance(file.content, bytes) else file.content,  # A path is read in parallel.
                    sep=separator,
                    encoding=dialect.encoding,
                    decimal=dialect.decimal,
                    header=None,
                    index_col=False,
                    keep_default_na=False,
                    na_values=[""],
                    skip_blank_lines=False,
                    skipinitialspace=spaces,
                    **options,
                )

        names = [name.strip() for name in parse(skiprows=skipped, nrows=1, dtype=object).iloc[0].fillna("")]
        body = {"skiprows": skipped + 1, "names": range(len(names))}
        sample = parse(**body, nrows=_SAMPLE, dtype=object)
        written = text_columns(parse(**body, usecols=[0], dtype=object)[0], file.name) if names[0] == HEADER else None
        if written is None:
            dtypes = {i: _dtype(sample[i], dialect.decimal, is_text(name), zeros) for i, name in enumerate(names)}
            frame = parse(**body, dtype={i: dtype for i, dtype in dtypes.items() if dtype})
            if frame.iloc[:, -1].hasnans:  # The parser fills a short row with blanks.
                _require_wide(file, separator, dialect.encoding, len(names))
        else:
            text = [i for i, name in enumerate(names) if name in written]
            frame = parse(**body, dtype=dict.fromkeys(text, object), **_EXACT)

    numbers = range(skipped + 2, skipped + 2 + len(frame))
    if all(column.hasnans for _, column in frame.items()):
        frame = frame.dropna(how="all")
        numbers = frame.index + skipped + 2
        for i, column in frame.select_dtypes(float).items():  # Those rows made floats of integers.
            if _are_whole(sample[i]) and ((column % 1 == 0) & (column.abs() < 2**53)).all():
                frame[i] = column.astype(np.int64)
    columns: dict[str, Cells] = {}
    for i, column in frame.items():
        if names[i] in columns:
            raise ValueError(f"{file.name} has two columns named {names[i]!r}. {SHAPE_HELP}")
        if names[i] or column.notna().any():
            typed = written is not None or column.dtype.kind in "biuf"
            cells = column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()
            columns[names[i] or f"Unnamed: {i}"] = cells if typed else untyped(cells, dialect.decimal)
    part = RawTable(file.name, columns, numbers)
    _require_closed_quotes(part, separator, len(names))
    return part


@contextlib.contextmanager
def explained(
    name: object, encoding: str, encoding_help: str = _ENCODING_HELP, table_help: str = _TABLE_HELP
) -> Iterator[None]:
    """Turns the errors of reading text into ones that name the file and the remedy."""
    try:
        yield
    except (UnicodeError, LookupError) as error:
        expected = encoding.removesuffix("-sig")
        raise ValueError(f"{name} can't be read as {expected} text ({error}). {encoding_help}") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, pd.errors.EmptyDataError, csv.Error) as error:
        cause = "its rows have more cells than the first" if isinstance(error, Warning) else str(error).strip()
        raise ValueError(f"{name} isn't a table ({cause}). {table_help}") from None


def _start(file: LogFile, dialect: Dialect) -> tuple[int, str]:
    """How many empty rows come before the header, and the separator that it has most of."""
    with io.TextIOWrapper(file.open(), dialect.encoding) as stream:
        for skipped, line in enumerate(iter(lambda: stream.readline(2**24), "")):
            if line.strip(f'{_SEPARATORS}" \n'):
                bare = re.sub(r'"[^"]*"', "", line)
                return skipped, dialect.separator or max(_SEPARATORS, key=bare.count)
    raise ValueError(f"{file.name} is empty.")


def _dtype(sample: pd.Series, decimal: str, text: bool, zeros: bool) -> str | None:
    """The dtype to parse a column with, judged from its top rows. None lets pandas parse it as numbers."""
    cells = [cell.strip() for cell in sample.dropna().unique()]
    number = re.compile(rf"[+-]?\d*[{decimal}]?\d*([eE][+-]?\d+)?")
    if not all(map(number.fullmatch, cells)):
        # Categories are quicker if they are few. But pandas converts those that look like numbers or truths.
        words = not all(map(_NO_WORD.fullmatch, cells))
        return "category" if words and len(cells) < len(sample) / 2 else "object"
    if any(map(re.compile(CODE).fullmatch, cells)):
        return "object"
    if _are_whole(sample):
        return "object" if zeros else None
    return "object" if text else None


def _are_whole(sample: pd.Series) -> bool:
    return all(cell.strip().removeprefix("-").isdecimal() for cell in sample.dropna().unique())


def _padding(file: LogFile, separator: str, encoding: str) -> tuple[bool, bool]:
    """Whether any cell may start with a space, and whether any may be like 007. If not, pandas can parse faster."""
    spaces = zeros = encoding != "utf-8-sig" or len(separator.encode()) > 1
    with file.open() as stream:
        while not (spaces and zeros) and (lines := stream.read(2**17) + stream.readline()):
            block = b"\n%b\n\n" % lines
            spaces = spaces or (
                b" " in block and any(f"{start} ".encode() in block for start in (separator, "\n", "\r"))
            )
            zeros = zeros or _has_leading_zero(np.frombuffer(block, np.uint8), separator)
    return spaces, zeros


def _has_leading_zero(text: np.ndarray, separator: str) -> bool:
    def between_cells(some: np.ndarray) -> np.ndarray:
        below_comma = some <= ord(",")  # As white space and quotes are.
        return below_comma | (some == ord(separator)) if separator > "," else below_comma

    found = between_cells(text[:-2])
    found &= text[1:-1] == ord("0")
    found &= text[2:] - ord("0") < 10
    ends = np.flatnonzero(found) + 3
    while len(ends) and not between_cells(text[ends]).any():  # 09:30 and 03a5 go on with something else.
        ends = ends[text[ends] - ord("0") < 10] + 1
    return len(ends) > 0


def _require_closed_quotes(part: RawTable, separator: str, width: int) -> None:
    """A stray quote at the start of a cell makes one cell of all the rows up to the next quote."""
    for name, cells in part.columns.items():
        if not isinstance(cells, pd.Categorical):
            continue
        texts = cells.categories.tolist()
        for code, text in enumerate(texts if "\n" in "".join(texts) else []):
            if (rows := text.count("\n")) and text.count(separator) == rows * (width - 1):
                raise ValueError(
                    f"In row {part.numbers[(cells.codes == code).argmax()]} of {part.name}, the column {name!r} "
                    f"opens a quote that takes in the next {rows:,} rows. Remove it, or double it inside quotes."
                )


def _require_wide(file: LogFile, separator: str, encoding: str, width: int) -> None:
    if len(separator) > 1:
        return
    with io.TextIOWrapper(file.open(), encoding, newline="") as stream:
        words = re.compile(rf'[^"\r\n {re.escape(separator)}][^"\r\n{re.escape(separator)}]*')
        lines = (words.sub("x", line) if len(line) > 1000 else line for line in stream)  # csv refuses long cells.
        numbered = enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1)
        rows = ((number, row) for number, row in numbered if any(map(str.strip, row)))
        named = [i for _, header in itertools.islice(rows, 1) for i, name in enumerate(header) if name.strip()]
        for number, row in rows:
            if len(row) <= named[-1]:
                raise ValueError(
                    f"Row {number} of {file.name} has {len(row)} cells, but the header has {width}. {SHAPE_HELP}"
                )
