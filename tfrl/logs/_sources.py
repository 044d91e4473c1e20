"""From a path to the files of a log: through folders and archives, within a limit on what is unpacked."""

import codecs
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from bs4.dammit import UnicodeDammit

from tfrl.internal.files import local_path

BLOCK = 2**24
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ""], "text"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json", ".dsjson"], "json"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm"], "sheet"),
}

_ALLOWANCE, _RATIO = 2**28, 100  # Real logs shrink 5 to 30 times, and a bomb 250 to 1,000 times.
_NO_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e)(\.md|\.txt|\.rst)?$|(desktop\.ini|thumbs\.db)$", re.IGNORECASE)
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]")  # As Windows-1252, this would be gibberish.


class FileOptions(NamedTuple):
    """What a user says about their files. None leaves it to be found out.

    Attributes:
        header: Whether a sheet or a CSV has one.
        other_names: The format of a file whose name has no usual ending. Without it, such a file is an error.
    """

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = True
    other_names: str | None = None


class Piece(dict[Path, PurePath]):
    """Some of the files of a larger log, as `find_paths` gave them."""


class LogFile(NamedTuple):
    """One table.

    Attributes:
        content: Its path, or its bytes if it was packed.
        partitions: The columns that its folders stand for, as day=2026-01-31 does, with their values.
    """

    name: str
    format: str
    content: Path | bytes
    partitions: dict[str, str | None]

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")

    def utf8(self, encoding: str | None) -> bytes:
        """Its text in UTF-8, without a byte-order mark."""
        data = self.content if isinstance(self.content, bytes) else self.content.read_bytes()
        if encoding is None and data.removeprefix(codecs.BOM_UTF8).isascii():
            return data.removeprefix(codecs.BOM_UTF8)
        problem = f"{self.name} can't be read as {encoding or 'UTF-8, UTF-16 or Windows-1252'} text"
        remedy = "Save it in UTF-8, or give the option encoding, such as cp1251 or shift_jis."
        if encoding is not None:
            try:
                return data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
            except (UnicodeError, LookupError) as error:
                raise ValueError(f"{problem} ({error}). {remedy}") from None
        found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
        taken = found.original_encoding or "utf-8"
        western = taken == "windows-1252" and not _NOT_WESTERN.search(data)
        if found.contains_replacement_characters or not (western or taken.startswith("utf")):
            raise ValueError(f"{problem}. {remedy}")
        return data.removeprefix(codecs.BOM_UTF8) if taken == "utf-8" else str(found.unicode_markup).encode()


class Budget:
    """How much may be unpacked from all the files of one log."""

    def __init__(self, paths: Iterable[Path], limit: int | None) -> None:
        self._limit = _ALLOWANCE + _RATIO * sum(path.stat().st_size for path in paths) if limit is None else limit
        self._spent = 0

    def spend(self, size: int, what: str) -> None:
        self._spent += size
        if self._spent > self._limit:
            raise ValueError(
                f"{what} unpacks past the limit of {self._limit:,} bytes, which by default is 256 MiB plus {_RATIO} "
                "times the size on disk. If you trust the file, raise max_bytes."
            )

    def join(self, blocks: Iterable[bytes], what: str) -> bytes:
        joined = io.BytesIO()
        for block in blocks:
            self.spend(len(block), what)
            joined.write(block)
        return joined.getvalue()


def find_paths(source: object) -> dict[Path, PurePath]:
    """Maps each file under a path, a folder or a list of them to its name relative to that folder."""
    if isinstance(source, Piece):
        return source
    sources: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not sources or not all(isinstance(one, str | os.PathLike) for one in sources):
        raise TypeError(f"source must be a path, a list of paths or a DataFrame, but is {type(source).__name__}.")
    found, seen = {}, set()
    for one in map(local_path, sources):
        if not one.exists():
            raise FileNotFoundError(f"There is no file or folder {one}.")
        root, names = one.parent, [PurePath(one.name)]
        if one.is_dir():
            walk = os.walk(root := one, onerror=_raise, followlinks=True)
            names = _data_names(Path(folder, name).relative_to(one) for folder, _, files in walk for name in files)
        if not names:
            raise ValueError(f"The folder {one} has no log files.")
        for name in names:
            if (real := (root / name).resolve()) in seen:
                raise ValueError(f"{root / name} is given twice, so its rows would count twice.")
            seen.add(real)
            found[root / name] = name
    return found


def unpacked(path: Path, name: PurePath, budget: Budget, options: FileOptions) -> Iterator[LogFile]:
    """The tables in one file on disk: itself, or the members of a zip archive, with any gzip undone."""
    try:
        if path.suffix.lower() != ".zip":
            yield _file(str(path), name, path, budget, options)
            return
        with zipfile.ZipFile(path) as archive:
            members = {PurePath(member.filename): member for member in archive.infolist() if not member.is_dir()}
            if not (names := _data_names(members)):
                raise ValueError(f"The archive {path} has no log files.")
            if len(members) < sum(not member.is_dir() for member in archive.infolist()):
                raise ValueError(f"The archive {path} has two files of one name.")
            budget.spend(sum(members[inner].file_size for inner in names), str(path))
            for inner in names:
                with archive.open(members[inner]) as stream:  # It reads no more than the size that was stated.
                    yield _file(
                        f"{inner} in {path}", name / inner, stream.read(members[inner].file_size), budget, options
                    )
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"{path} can't be unpacked ({error}).") from None


def _raise(error: OSError) -> None:
    raise error


def _file(label: str, name: PurePath, content: Path | bytes, budget: Budget, options: FileOptions) -> LogFile:
    zipped = name.suffix.lower() == ".gz"
    suffix = (PurePath(name.stem) if zipped else name).suffix.lower()
    if not (form := FORMATS.get(suffix, options.other_names)):
        raise ValueError(
            f"{label} is no kind of log that tfrl reads. Names end in .csv, .tsv, .jsonl, .json, .xlsx or .parquet, "
            "perhaps with .gz, or in .zip. Save another spreadsheet as .xlsx. A pickle is never loaded."
        )
    pairs = [map(unquote, folder.split("=", 1)) for folder in name.parts[:-1] if "=" in folder]
    partitions = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
    file = LogFile(label, form, content, partitions)
    if not zipped:
        return file
    with file.open() as packed, gzip.open(packed) as stream:
        return file._replace(content=budget.join(iter(lambda: stream.read(BLOCK), b""), label))


def _data_names(names: Iterable[PurePath]) -> list[PurePath]:
    """Without hidden files and notes, and with part-2 before part-10."""

    def natural(name: PurePath) -> list[int | str]:
        return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", name.as_posix()))]

    return sorted((name for name in names if not any(map(_NO_DATA.match, name.parts))), key=natural)
