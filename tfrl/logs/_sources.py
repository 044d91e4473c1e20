"""From a path to the files of a log: through folders and archives, within a limit on what is unpacked."""

import gzip
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

BLOCK = 2**24
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ""], "text"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}

_ALLOWANCE, _RATIO = 2**28, 100  # Real logs shrink 5 to 30 times, and a bomb 250 to 1,000 times.
_NO_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e)\b|(desktop\.ini|thumbs\.db)$", re.IGNORECASE)


class File(NamedTuple):
    """One table. `content` is its path, or its bytes if it was in an archive."""

    name: str
    format: str
    content: Path | bytes

    def open(self) -> Any:
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")


class Budget:
    """How much may be unpacked from all the files of one log."""

    def __init__(self, paths: Sequence[Path], limit: int | None) -> None:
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


def find_paths(source: Any) -> list[Path]:
    """The files that a path, a folder or a list of them stands for."""
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources or not all(isinstance(one, str | os.PathLike) for one in sources):
        raise TypeError(f"source must be a path, a list of paths or a DataFrame, but is {type(source).__name__}.")
    paths: dict[Path, Path] = {}
    for one in (Path(one).expanduser() for one in sources):
        if not one.exists():
            raise FileNotFoundError(f"There is no file or folder {one}.")
        found = [one]
        if one.is_dir():
            found = [one / name for name in _data_names(p.relative_to(one) for p in one.rglob("*") if not p.is_dir())]
        if not found:
            raise ValueError(f"The folder {one} has no log files.")
        for path in found:
            if paths.setdefault(path.resolve(), path) is not path:
                raise ValueError(f"{path} is given twice, so its rows would count twice.")
    return list(paths.values())


def unpacked(path: Path, budget: Budget) -> Iterator[File]:
    try:
        if path.suffix.lower() != ".zip":
            yield _file(str(path), path, budget)
            return
        with zipfile.ZipFile(path) as archive:
            members = {PurePath(member.filename): member for member in archive.infolist() if not member.is_dir()}
            if not (names := _data_names(members)):
                raise ValueError(f"The archive {path} has no log files.")
            if len(members) < sum(not member.is_dir() for member in archive.infolist()):
                raise ValueError(f"The archive {path} has two files of one name.")
            budget.spend(sum(members[name].file_size for name in names), str(path))
            for name in names:
                with archive.open(members[name]) as stream:  # It reads no more than the size that was stated.
                    yield _file(f"{name} in {path}", stream.read(members[name].file_size), budget, name)
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{path} can't be unpacked ({error}).") from None


def _file(label: str, content: Path | bytes, budget: Budget, name: PurePath | None = None) -> File:
    name = PurePath(label) if name is None else name
    zipped = name.suffix.lower() == ".gz"
    suffix = (PurePath(name.stem) if zipped else name).suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(
            f"{label} is no kind of log that tfrl reads. Names end in .csv, .tsv, .jsonl, .json or .parquet, perhaps "
            "with .gz, or in .zip. Save a spreadsheet as CSV. A pickle is never loaded."
        )
    file = File(label, FORMATS[suffix], content)
    if not zipped:
        return file
    with file.open() as packed, gzip.open(packed) as stream:
        return file._replace(content=budget.join(iter(lambda: stream.read(BLOCK), b""), label))


def _data_names(names: Iterable[PurePath]) -> list[PurePath]:
    """Without hidden files and notes, and with part-2 before part-10."""

    def natural(name: PurePath) -> list[Any]:
        return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", name.as_posix()))]

    return sorted((name for name in names if not any(map(_NO_DATA.match, name.parts))), key=natural)
