"""JSON Lines, with a step on each line or, as RLlib writes it, a batch of steps."""

import io
import json
from collections.abc import Iterator, Mapping

import numpy as np

from tfrl.internal.aliases import Json
from tfrl.logs._format import HEADER
from tfrl.logs._packed import is_packed, unpack
from tfrl.logs._sources import Budget, LogFile
from tfrl.logs._table import RawTable, joined
from tfrl.logs.columns import by_key
from tfrl.logs.delimited import explained


def read_json(file: LogFile, encoding: str, budget: Budget) -> RawTable:
    numbers: list[int] = []
    records: list[dict[str, Json]] = []
    batches: list[dict[str, np.ndarray]] = []
    unit, written, policies = "line", False, set[str]()
    for unit, number, record in _records(file, encoding):
        where = f"{unit} {number} of {file.name}"
        if not isinstance(record, dict):
            raise ValueError(f"Expected a JSON object in {where}, but there is a {type(record).__name__}.")
        written = written or HEADER in record
        if not written and ("policy_batches" in record or record.get("type") == "SampleBatch" or _is_batch(record)):
            batches.append(_batch(_single_agent(record, policies, where), where, budget))
            numbers += [number] * len(batches[-1]["rewards"])
        else:
            cells = _flattened(record)
            packed = () if written else [name for name, cell in cells.items() if is_packed(cell)]
            records.append(cells | {name: unpack(cells[name], budget, f"{name!r} in {where}") for name in packed})
            numbers.append(number)
        if records and batches:
            raise ValueError(f"Single steps and RLlib's batches are mixed in {file.name}, from {unit} {number} on.")
    if batches := [batch for batch in batches if len(batch["rewards"])]:
        names = dict.fromkeys(name for batch in batches for name in batch)
        columns = {name: joined([b.get(name, np.full(len(b["rewards"]), np.nan)) for b in batches]) for name in names}
    else:
        columns = {name: _cells(values) for name, values in by_key(records).items()}
    if len(np.unique(columns.get("agent_index", 0))) > 1 and batches:
        raise ValueError(
            f"{file.name} is a multi-agent log, with several values of agent_index. Write one agent's rows."
        )
    return RawTable(file.name, columns, np.array(numbers), unit)


def _records(file: LogFile, encoding: str) -> Iterator[tuple[str, int, Json]]:
    """Each line's value or, if the file is one list, each item."""
    with explained(file.name, encoding), io.TextIOWrapper(file.open(), encoding) as stream:
        first = True
        for number, line in enumerate(stream, 1):
            if first and line.lstrip().startswith("["):
                yield from (("item", i, item) for i, item in enumerate(_parsed(line + stream.read(), file.name), 1))
            elif line.strip():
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
    columns = {}
    for key in ("obs", "new_obs"):
        if isinstance(rows := record.get(key), list) and rows and all(isinstance(row, dict) for row in rows):
            record = record | {key: by_key(list(map(_flattened, rows)))}
    for name, value in _flattened(record).items():
        what = f"The column {name!r} in {where}"
        if is_packed(value):
            columns[name] = np.atleast_1d(unpack(value, budget, what))
        elif isinstance(value, list):
            columns[name] = _cells([unpack(cell, budget, what) if is_packed(cell) else cell for cell in value])
    count = len(columns["rewards"])
    for name, cells in columns.items():
        # Only a recurrent policy's states are stored for each sequence, and not for each step.
        if len(cells) != count and not name.startswith(("seq_lens", "state_")):
            raise ValueError(f"There are {count} rewards in {where}, but {len(cells)} rows of {name!r}.")
    if "action_prob" not in columns and "action_logp" in columns and columns["action_logp"].dtype.kind in "if":
        columns["action_prob"] = np.exp(columns["action_logp"].astype(np.float64))
    return {name: cells for name, cells in columns.items() if len(cells) == count}


def _flattened(record: dict[str, Json], prefix: str = "") -> dict[str, Json]:
    """{"user": {"age": 31}} has the column user.age."""
    flat: dict[str, Json] = {}
    for key, value in record.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _cells(values: list[Json]) -> np.ndarray:
    """An array of numbers where that loses nothing, and otherwise of objects."""
    kinds = set(map(type, values))
    if kinds <= {bool, int, float} or kinds <= {list, np.ndarray}:
        try:
            array = np.array(values)
            rounded = array.dtype.kind == "f" and int in kinds and np.abs(array).max() > 2**53
            if array.dtype.kind in "biuf" and not rounded:
                return array
        except ValueError:
            pass  # The rows differ in shape. What reads them will say which.
    return np.fromiter(values, object, len(values))
