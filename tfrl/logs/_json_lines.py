"""JSON Lines, with a step on each line or, as RLlib writes it, a batch of steps; or with Vowpal Wabbit's decisions."""

import io
import itertools
import json
import unicodedata
from collections.abc import Iterator, Mapping

import numpy as np

from tfrl.internal.aliases import Json
from tfrl.logs._dsjson import is_decision, read_decisions
from tfrl.logs._format import HEADER
from tfrl.logs._packed import is_packed, unpack
from tfrl.logs._sources import Budget, FileOptions, LogFile
from tfrl.tables.column import typed_cells
from tfrl.tables.table import RawTable, by_key, fields_of, flattened, joined


def read_json(file: LogFile, options: FileOptions, budget: Budget) -> RawTable:
    numbers: list[int] = []
    records: list[dict[str, Json]] = []
    batches: list[dict[str, np.ndarray]] = []
    unit, written, policies = "line", False, set[str]()
    lines = _records(file, options.encoding)
    head = list(itertools.islice(lines, 10))
    if any(isinstance(record, dict) and is_decision(record) for *_, record in head):
        return read_decisions(file.name, itertools.chain(head, lines))
    for unit, number, record in itertools.chain(head, lines):
        where = f"{unit} {number} of {file.name}"
        if not isinstance(record, dict):
            raise ValueError(f"Expected a JSON object in {where}, but there is a {type(record).__name__}.")
        written = written or HEADER in record
        if not written and ("policy_batches" in record or record.get("type") == "SampleBatch" or _is_batch(record)):
            batches.append(_batch(_single_agent(record, policies, where), where, budget))
            numbers += [number] * len(batches[-1]["rewards"])
        else:
            records.append(flattened(record))
            numbers.append(number)
        if records and batches:
            raise ValueError(f"Single steps and RLlib's batches are mixed in {file.name}, from {unit} {number} on.")
    if batches := [batch for batch in batches if len(batch["rewards"])]:
        names = dict.fromkeys(name for batch in batches for name in batch)
        columns = {name: joined([b.get(name, np.full(len(b["rewards"]), np.nan)) for b in batches]) for name in names}
    else:
        fields = by_key(records) if written else fields_of(records)
        columns = {name: typed_cells(x if written else list(map(_composed, x))) for name, x in fields.items()}
    return RawTable(file.name, columns, np.array(numbers), unit)


def _composed(cell: Json) -> Json:
    return unicodedata.normalize("NFC", cell) if type(cell) is str else cell


def _records(file: LogFile, encoding: str | None) -> Iterator[tuple[str, int, Json]]:
    """Each line's value or, if the file is one list, each item."""
    first, stream = True, io.TextIOWrapper(io.BytesIO(file.utf8(encoding)), "utf-8")
    for number, line in enumerate(stream, 1):
        if first and line.lstrip().startswith("["):
            yield from (("item", i, item) for i, item in enumerate(_parsed(line + stream.read(), file.name), 1))
        elif line.strip() and not line.lstrip().startswith(("#", "//", "```")):
            first = False
            yield "line", number, _parsed(line, f"Line {number} of {file.name}")


def _parsed(text: str, what: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} isn't JSON ({error}). Each line must be one whole object.") from None


def _is_batch(record: Mapping[str, Json]) -> bool:
    return "actions" in record and (isinstance(record.get("rewards"), list) or is_packed(record.get("rewards")))


def _single_agent(record: dict[str, Json], policies: set[str], where: str) -> dict[str, Json]:
    """The one policy's batch in an RLlib record. Its name is added to `policies`, to catch a second in later lines."""
    batches = record.get("policy_batches", {"": record})
    policies.update(filter(None, batches) if isinstance(batches, dict) else ())
    if not isinstance(batches, dict) or len(batches) != 1 or len(policies) > 1:
        raise ValueError(
            f"There is a multi-agent batch in {where}. Write the rows of one policy to a file of their own."
        )
    (batch,) = batches.values()
    if not (isinstance(batch, dict) and _is_batch(batch)):
        raise ValueError(f"The batch in {where} must have lists of actions and rewards.")
    return batch


def _batch(record: dict[str, Json], where: str, budget: Budget) -> dict[str, np.ndarray]:
    def opened(name: str, value: Json) -> Json:
        what = f"The column {name!r} in {where}"
        if not isinstance(value, list):
            return unpack(value, budget, what) if is_packed(value) else value
        cells = [unpack(cell, budget, what) if is_packed(cell) else cell for cell in value]
        objects = name in ("obs", "new_obs") and cells and all(isinstance(cell, dict) for cell in cells)
        return by_key(list(map(flattened, cells))) if objects else cells

    found = {name: opened(name, value) for name, value in flattened(record, lists=False).items()}
    columns = {
        name: typed_cells(value) if isinstance(value, list) else np.atleast_1d(value)
        for name, value in flattened(found, lists=False).items()
        if isinstance(value, list | np.ndarray)
    }
    count = len(columns["rewards"])
    for name, cells in columns.items():
        # Only a recurrent policy's states are stored for each sequence, and not for each step.
        if len(cells) != count and not name.startswith(("seq_lens", "state_")):
            raise ValueError(f"There are {count} rewards in {where}, but {len(cells)} rows of {name!r}.")
    return {name: cells for name, cells in columns.items() if len(cells) == count}
