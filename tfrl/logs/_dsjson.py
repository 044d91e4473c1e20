"""Vowpal Wabbit's DSJSON: a decision on each line, with the features of its context and of each action on offer."""

import json
import math
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Json, Spec
from tfrl.specs import ItemsSpec
from tfrl.specs.types import CANDIDATES
from tfrl.tables.column import typed_cells
from tfrl.tables.items import typed_items
from tfrl.tables.names import columns_of
from tfrl.tables.spec_names import names_in
from tfrl.tables.table import RawTable, Table, by_key

Features: TypeAlias = dict[str, Json]  # By dotted name: a number, a text, a list of numbers or a tuple of words.

_OWN = ("action", "reward", "probability", "slate", CANDIDATES, "EventId", "Timestamp", "pdrop")
# More numbers than this in one namespace are words, if each is always 1, or is in under this share of the rows.
_WORDS, _RARE = 50, 0.1
_CATEGORIES = 1000  # A text with more values than this is an id.


def is_decision(record: Mapping[str, Json]) -> bool:
    return isinstance(context := record.get("c", record), dict) and "_multi" in context


def read_decisions(name: str, records: Iterable[tuple[str, int, Json]]) -> RawTable:
    """A row for each decision or, where it has slots, for each of those. The reward is minus the cost."""
    rows, contexts, numbers = list[Features](), list[Features](), list[int]()
    items, changed, skipped, unit = dict[str, Features](), set[str](), Counter[str](), "line"
    for unit, number, record in records:
        where = f"{unit} {number} of {name}"
        if isinstance(record, dict) and (record.get("_skipLearn") or ("RewardValue" in record and "c" not in record)):
            skipped["marked _skipLearn" if record.get("_skipLearn") else "with a reward but no decision"] += 1
            continue
        try:
            shared = record.get("c", record)
            names, offered = _named(shared["_multi"])
            context, outcomes = _features(shared), list(_outcomes(record, names))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"There is no decision of Vowpal Wabbit's in {where}: {cause}.") from None
        changed.update(key for key, features in offered.items() if items.get(key, features) != features)
        items |= offered
        about = {CANDIDATES: tuple(offered)} | {key: record[key] for key in _OWN[-3:] if key in record}
        page = {"slate": str(record.get("EventId", where))} if "_outcomes" in record else {}
        rows += [outcome | about | page for outcome in outcomes]
        contexts += [{f"c.{key}" if key in _OWN else key: x for key, x in context.items()}] * len(outcomes)
        numbers += [number] * len(outcomes)
    for cause, count in skipped.items():
        warnings.warn(f"{name} has {count:,} lines {cause}. As in Vowpal Wabbit, they don't count.", stacklevel=6)
    if changed:
        warnings.warn(
            f"In {name}, the features of {len(changed):,} actions such as {min(changed)!r} change between decisions. "
            "An item has one row of features, so each has its latest.",
            stacklevel=6,
        )
    if len({row.get("pdrop", 0) for row in rows}) > 1:
        raise ValueError(
            f"In {name}, pdrop differs between decisions, so they aren't a fair sample. Read each rate apart."
        )
    columns = {key: typed_cells(cells) for key, cells in by_key(rows).items()}
    return RawTable(name, {**columns}, np.array(numbers), unit, contexts=contexts, items=items)


def open_contexts(parts: Sequence[RawTable], like: Spec) -> dict[str, Json]:
    """Gives such files a column for each feature of their contexts, and returns the options of `read` for them.

    A feature that the observation spec `like` has, and they lack, is blank.
    """
    known = columns_of(names_in(like) or {}) if like is not None else []
    words = _word_lists([context for part in parts for context in part.contexts], known)
    for part in parts:
        _add_features(part, part.contexts, words)
    names = list(dict.fromkeys(name for part in parts for name in part.columns))
    roles: dict[str, Json] = {role: role in names and role for role in _OWN[:5]}
    features = [name for name in names if name not in _OWN] if like is None else known
    for part in parts:
        part.columns |= {name: np.full(len(part.numbers), np.nan) for name in features if name not in part.columns}
    return roles | {"observation": features or False, "episode": False, "terminated": False, "truncated": False}


def items_of(parts: Sequence[RawTable], like: tf.TensorSpec | None) -> ItemsSpec:
    """The actions of such files, typed as those of the spec `like`."""
    items = {name: features for part in parts for name, features in (part.items or {}).items()}
    raw, records = RawTable("the actions", {}, np.arange(1, len(items) + 1), "item"), list(items.values())
    known = list(like.features) if isinstance(like, ItemsSpec) else []
    _add_features(raw, records, _word_lists(records, known))
    for name in known:
        raw.columns.setdefault(name, np.full(len(items), np.nan))
    names = Table([RawTable(raw.name, {"item": np.array(list(items), object)}, raw.numbers)]).column("item")
    table = Table([raw])
    return typed_items(names, {name: table.column(name) for name in table.names}, like)


def _outcomes(record: Mapping[str, Json], names: Sequence[str]) -> Iterator[Features]:
    """`a` numbers the actions from 1, and a slot's `_a` from 0. Each lists the one that was taken first."""
    if any("_slot_id" in action for action in record.get("c", record)["_multi"]):
        raise ValueError("its slots share one cost, as with --slates, but a page needs a reward for each slot")
    if isinstance(label := record.get("_label"), dict):
        record = (
            {f"_label_{key}": label[key.title()] for key in ("cost", "probability")}
            | {"_label_Action": label["Action"]}
            | {**record}
        )
    if "_outcomes" in record:
        slots = [(np.ravel(x["_a"]), np.ravel(x["_p"]), x["_label_cost"]) for x in record["_outcomes"]]
        found = [(order[0], cost, listed[0], dict(zip(order, listed, strict=False))) for order, listed, cost in slots]
    else:
        index = (
            record["_labelIndex"] if "_labelIndex" in record else (record.get("_label_Action") or record["a"][0]) - 1
        )
        probability = record["_label_probability"] if "_label_probability" in record else record["p"][0]
        each = {number - 1: x for number, x in zip(record.get("a", ()), record.get("p", ()), strict=False)}
        found = [(index, record["_label_cost"], probability, each)]
    for index, cost, probability, each in found:
        if not all(isinstance(x, Real) for x in (index, cost)) or index % 1:
            raise ValueError(
                f"its action must be a whole number and its cost a number, but they are {index!r} and {cost!r}"
            )
        if not 0 <= index < len(names):
            raise ValueError(f"it takes action {index + 1}, but offers {len(names)}")
        if twins := [i for i, name in enumerate(names) if name == names[int(index)] and i != index]:
            if not each:
                raise ValueError(f"it offers {names[int(index)]!r} twice, but has only one of the two probabilities")
            probability = min(probability + sum(each.get(i, 0) for i in twins), 1)
        yield {"action": names[int(index)], "reward": 0 - cost, "probability": probability}


def _named(actions: Sequence[Mapping[str, Json]]) -> tuple[list[str], dict[str, Features]]:
    """Each action's name, and the features of each name.

    A name is a `_tag`, or a feature `id` that tells an action from the others, or else all its features. Two actions
    with one tag are one item, unless all have that tag.
    """
    described, named = list(map(_features, actions)), dict[str, Features]()
    keys = [key for key in described[0] if key.rpartition(".")[2].lower() == "id"] if described else []
    for key, found, fewest in [
        ("", [x.get("_tag") for x in actions], min(len(actions), 2)),
        *((key, [x.get(key) for x in described], len(actions)) for key in keys),
    ]:
        if None not in found and len(set(names := list(map(str, found)))) >= fewest:
            for name, one in zip(names, described, strict=True):
                named[name] = {k: x for k, x in one.items() if k != key} | named.get(name, {})
            return names, named
    for one in described:
        name = stem = ",".join(f"{key}={x if isinstance(x, str) else json.dumps(x)}" for key, x in sorted(one.items()))
        while not name or name in named:
            name = f"{stem}#{len(named) + 1}" if name == stem else f"{name}#"
        named[name] = one
    return list(named), named


def _features(fields: Mapping[str, Json], prefix: str = "") -> Features:
    found: Features = {}
    for key, value in fields.items():
        if key == "_text":
            found[f"{prefix}text"] = tuple(value.split())
        elif key.startswith("_") or value is None:
            continue
        elif isinstance(value, dict) or (isinstance(value, list) and any(isinstance(x, dict) for x in value)):
            for part in value if isinstance(value, list) else [value]:
                found |= _features(part, f"{prefix}{key}.")
        else:
            is_words = isinstance(value, list) and any(isinstance(x, str) for x in value)
            found[prefix + key] = tuple(value) if is_words else int(value) if isinstance(value, bool) else value
    return found


def _word_lists(records: Sequence[Mapping[str, Json]], known: Collection[str]) -> dict[str, str]:
    """For each number that is read as a word, the name of its list. The columns that are `known` stay as they are."""
    counts = Counter(key for record in records for key in record)
    others = {(key, isinstance(x, Real)) for record in records for key, x in record.items() if x != 1}
    lists = {
        key: f"{key.partition('.')[0] if '.' in key else 'default'}.words"
        for key in counts
        if (key, False) not in others and key not in known
    }
    sparse = [key for key in lists if (key, True) not in others or counts[key] < _RARE * len(records)]
    sizes = Counter(map(lists.get, sparse))
    words = {key: lists[key] for key in sparse if sizes[lists[key]] > _WORDS}
    return words | {key: name for key, name in lists.items() if name in known}


def _add_features(table: RawTable, records: Sequence[Mapping[str, Json]], words: Mapping[str, str]) -> None:
    """To Vowpal Wabbit, a number that is absent is 0, and a text is always a category."""
    records, texts = [_with_words(record, words) for record in records] if words else records, dict[str, int]()
    for key, cells in by_key(records).items():
        if any(isinstance(cell, str) for cell in cells):
            texts[key] = len(set(map(str, cells)))
        elif not any(isinstance(cell, list | tuple) for cell in cells):
            cells = [cell or 0 for cell in cells]
        table.columns[key] = typed_cells(cells)
    table.ids |= {key for key, count in texts.items() if count > _CATEGORIES}
    table.categorical |= texts.keys() - table.ids


def _with_words(record: Mapping[str, Json], words: Mapping[str, str]) -> Features:
    found: Features = {key: value for key, value in record.items() if key not in words}
    for key in sorted(key for key, value in record.items() if key in words and value):
        found[words[key]] = (*found.get(words[key], ()), _word(key, record[key]))
    return found


def _word(key: str, value: float) -> str:
    """With the nearest power of 4 to its value, if that isn't 1."""
    level = math.copysign(4.0 ** round(math.log(abs(value), 4)), value) if math.isfinite(value) else value
    return key if level == 1 else f"{key}:{level:g}"
