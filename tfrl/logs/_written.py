"""Logs that tfrl wrote: what their headers say, alone and together."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.internal import checks
from tfrl.internal.aliases import Json, Nest, Spec
from tfrl.logs._format import HEADER, restored
from tfrl.logs._roles import Roles
from tfrl.logs.build import LogFacts
from tfrl.specs import CategoricalSpec, DiscreteSpec, ItemsSpec
from tfrl.specs.nests import leaves_by_path, map_leaves
from tfrl.specs.serialization import from_plain
from tfrl.specs.types import columns_in
from tfrl.tables.column import listed
from tfrl.tables.features import named_columns, typed_observations
from tfrl.tables.items import items_in_frame
from tfrl.tables.matching import columns_for
from tfrl.tables.names import ColumnNames
from tfrl.tables.spec_names import is_named
from tfrl.tables.table import RawTable


class Header(NamedTuple):
    """What the header of a file that tfrl wrote says. `extras` maps a column's name to its key in `Log.extras`."""

    known: LogFacts
    roles: Roles
    extras: dict[str, str]


def with_header(part: RawTable, plain: dict[str, Json], *, delimited: bool) -> tuple[RawTable, Header]:
    try:
        specs = [plain[name] and from_plain(plain[name]) for name in ("observation_spec", "action_spec")]
        extras = {column: name for name, column in plain["extras"].items()}
        facts = {name: plain[name] for name in ("guessed", "time_limit", "masses")}
        facts["min_probability"] = checks.optional(checks.fraction)("min_probability", plain.get("min_probability"))
        header = Header(LogFacts(*specs, **facts), dict(plain["roles"]), extras)
        return restored(part, plain, delimited=delimited), header
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"The column {HEADER!r} of {part.name} is damaged ({error!r}).") from None


def joint(headers: Sequence[Header]) -> Header:
    """Merges the headers of several files. If one lacks another's column, `Table.column` names it later."""
    facts, *names = zip(*headers, strict=True)
    roles, extras = ({key: value for one in dicts for key, value in one.items()} for dicts in names)

    def agreed(name: str) -> Any:
        values = {getattr(one, name) for one in facts}
        return values.pop() if len(values) == 1 else None

    known = LogFacts(
        _merged([one.observation_spec for one in facts]),
        _merged([one.action_spec for one in facts]),
        grows=True,
        guessed=any(one.guessed for one in facts),
        time_limit=agreed("time_limit"),
        masses=agreed("masses"),
        min_probability=min(one.min_probability or 0 for one in facts) or None,
    )
    return Header(known, roles, extras)


def _merged(specs: Sequence[Spec]) -> Spec:
    """The first nest of specs, with the categories and the numbered actions that only the others have."""

    def merge(first: tf.TensorSpec, *others: tf.TensorSpec) -> tf.TensorSpec:
        alike = [spec for spec in (first, *others) if type(spec) is type(first) and spec.dtype == first.dtype]
        if len(orders := {columns_in(spec) for spec in (first, *others) if len(columns_in(spec)) > 1}) > 1:
            raise ValueError(
                f"The files' observations have different columns, {listed(sorted(orders))}. Read them apart."
            )
        if isinstance(first, ItemsSpec):
            for other in alike[1:]:
                first = first.updated(items_in_frame(other.to_frame(), first))
            return first
        if isinstance(first, CategoricalSpec):
            return first.with_values(
                dict.fromkeys(x for spec in alike for x in spec.values if x not in first.positions)
            )
        if isinstance(first, DiscreteSpec) and all(spec.shape == () for spec in alike):
            low, high = min(spec.minimum for spec in alike), max(spec.maximum for spec in alike)
            return DiscreteSpec((), first.dtype, low, high, first.name)
        return first

    if len({tuple(path for path, _ in leaves_by_path(spec)) for spec in specs}) > 1:
        raise ValueError("The files were written with different observations or actions, so they aren't one log.")
    return map_leaves(merge, *specs)


def as_written(columns: Nest, written: Spec, wanted: Spec, lent: ColumnNames | None) -> Nest:
    """The observations of a log that tfrl wrote. Their names are in its spec, and may be wanted in another order."""
    if not (is_named(written) and wanted is not None and (is_named(wanted) or isinstance(lent, dict))):
        return map_leaves(lambda column, spec: dataclasses.replace(column, names=columns_in(spec)), columns, written)
    return columns_for(named_columns(*typed_observations(columns, written)), wanted, lent, "observation")
