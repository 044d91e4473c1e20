"""A log that is read piece by piece, because it may not fit in memory."""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from tfrl.internal import checks
from tfrl.logs._read import Source, read
from tfrl.logs._sources import Piece, find_paths
from tfrl.logs.episodes import WHOLE_PAGES
from tfrl.logs.log import Log
from tfrl.specs import DiscreteSpec
from tfrl.specs.nests import leaves_by_path
from tfrl.tables.column import listed
from tfrl.tables.table import NoRows

_PIECE_BYTES = 2**24  # On disk. A larger file is a piece by itself.


class ScannedLog:
    """The result of `scan`: files that have been checked, and that are read again whenever their rows are needed.

    `len` gives the number of rows, and iterating gives a `Log` for each piece.

    Attributes:
        observation_spec: The spec of one observation, with the categories of all the files.
        action_spec: The spec of one action, with the actions of all the files.
    """

    def __init__(self, source: Source, progress: bool, options: dict[str, Any]) -> None:
        self._options, self._progress = options, progress
        self._pieces: list[tuple[Piece, int]] = []  # With their numbers of rows.
        self._only: Log | None = None
        self._last_page: object = None
        self.numbered_actions = np.zeros(0, np.int64)  # Internal, as are `meta`, `roles` and `extra_names`.
        pieces = _grouped(source)
        self._like: object = _settling_log(pieces, options) if len(pieces) > 1 else None
        for piece in tqdm(pieces, "Checking", unit="piece", disable=not progress or len(pieces) == 1):
            try:
                self._add(piece)
            except NoRows:
                if piece is pieces[-1] and not self._pieces:
                    raise

    def __len__(self) -> int:
        return sum(rows for _, rows in self._pieces)

    def __iter__(self) -> Iterator[Log]:
        return self.pieces()

    def __repr__(self) -> str:
        specs = f"action_spec={self.action_spec!r}, observation_spec={self.observation_spec!r}"
        return f"ScannedLog(rows={len(self):_}, pieces={len(self._pieces)}, {specs})"

    def pieces(self, activity: str | None = None) -> Iterator[Log]:
        """Internal: yields each piece. With the name of an `activity`, it shows that one's progress."""
        shown = bool(activity) and self._progress and self._only is None
        with tqdm(desc=activity, total=len(self), unit="row", disable=not shown) as bar:
            for index, (_, rows) in enumerate(self._pieces):
                yield self.piece(index)
                bar.update(rows)

    def piece(self, index: int) -> Log:
        """Internal: reads one piece."""
        if self._only is not None:
            return self._only
        piece, rows = self._pieces[index]
        if len(log := self._read(piece)) != rows:
            raise ValueError(
                f"{listed(list(map(str, piece)))} had {rows:,} rows, but now has {len(log):,}. Scan again."
            )
        return dataclasses.replace(log, meta=dataclasses.replace(log.meta, guessed=self.meta.guessed))

    def _read(self, piece: Piece) -> Log:
        like: dict[str, Any] = {} if self._like is None else {"like": self._like}
        return read(piece, **self._options | like)

    def _add(self, piece: Piece) -> None:
        log = self._read(piece)
        roles = {*log.meta.episode_columns, *(["probability"] if log.probabilities is not None else [])}
        if not self._pieces:
            guessed = (self._like if isinstance(self._like, Log) else log).meta.guessed
            self.meta = dataclasses.replace(log.meta, guessed=guessed, episode_columns={})
            self.roles, self.extra_names = roles, list(log.extras)
        elif changed := sorted(roles ^ self.roles):
            raise ValueError(
                f"Only some files have a column for the {changed[0]}. That changes at {next(iter(piece))}."
            )
        if log.has_pages:
            first, last = np.asarray(log.episode_ids)[[0, -1]].tolist()
            if first == self._last_page:
                raise ValueError(f"The page {first!r} goes on in {next(iter(piece))}. {WHOLE_PAGES}")
            self._last_page = last
        if isinstance(log.action_spec, DiscreteSpec):
            self.numbered_actions = np.union1d(self.numbered_actions, pd.unique(log.actions.ravel()))
        self._only = None if self._pieces else log
        self._pieces.append((piece, len(log)))
        self.observation_spec, self.action_spec = log.observation_spec, log.action_spec
        self._like = self


def scan(source: Source, *, progress: bool = True, **options: Any) -> ScannedLog:
    """Checks files that may not fit in memory together, and finds their specs, holding only a piece at a time.

    A bandit's `tfrl.train_offline` takes the result in place of a `Log`, and so do the estimators "is" and "wis". A
    piece is one large file, or several small ones. The first with a value in each feature decides the columns'
    roles and types.

    Args:
        source: A folder, a path or a list of paths.
        progress: Whether to show a progress bar in each pass over several pieces.
        **options: As for `read`.

    Returns:
        The checked files.

    Example:
        >>> year = tfrl.logs.scan("logs/2026", observation=["age", "country"])
        >>> tfrl.train_offline(tfrl.bandits.LinUCB(year.observation_spec, year.action_spec), year)
    """
    if isinstance(source, pd.DataFrame):
        raise TypeError("scan takes files. A DataFrame is in memory already, so give it to read.")
    return ScannedLog(source, checks.flag("progress", progress), options)


def _settling_log(pieces: list[Piece], options: dict[str, Any]) -> Log | None:
    """If a feature is all blank in the first piece, a later one without such a feature, which shows its type."""
    with warnings.catch_warnings(action="ignore"):
        first = True
        for piece in pieces:
            try:
                log = read(piece, **options)
            except NoRows:
                continue
            if not any(x.dtype.kind == "f" and np.isnan(x).all(0).any() for _, x in leaves_by_path(log.observations)):
                return None if first else log
            first = False
    return None


def _grouped(source: Source) -> list[Piece]:
    pieces, size = [Piece()], 0
    for path, name in find_paths(source).items():
        # Packed rows take about a quarter of the room.
        added = path.stat().st_size * (1 if path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl") else 4)
        if pieces[-1] and size + added > _PIECE_BYTES:
            pieces, size = [*pieces, Piece()], 0
        pieces[-1][path], size = name, size + added
    return pieces
