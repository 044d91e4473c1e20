"""Options. Each is declared once, with its default, its check, and the help that the command line shows."""

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import keras
from keras.optimizers.schedules import LearningRateSchedule

from tfrl.base._foreign_options import FOREIGN_NAMES
from tfrl.internal.aliases import Spec
from tfrl.internal.checks import (
    Check,
    count,
    flag,
    fraction,
    integer,
    keras_name,
    mask_key,
    optional,
    positive,
)
from tfrl.learners.optimizers import check_optimizer, check_rate, own_rate

Config = TypeVar("Config", bound="Options")


def option(default: Any, check: Check, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"check": check, "help": help})


def _activation(name: str, value: Any) -> Any:
    if callable(value):
        return value
    return keras_name(name, value, keras.activations.get, "a function, or a Keras name such as 'relu'")


def check_sizes(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a sequence of widths such as (256, 256), but is {value!r}.")
    return tuple(count(f"Each of {name}", size) for size in value)


def makes_layers(signature: str) -> Check:
    """The check of an option that is a function with this signature."""

    def check(name: str, value: Any) -> Any:
        if isinstance(value, keras.Layer) or not callable(value):
            raise TypeError(
                f"{name} must be a function {signature}, because each network needs weights of its own, but is "
                f"{value!r}. A frozen layer may be shared, so the function may return the same one each time."
            )
        return value

    return check


def share(name: str, value: Any) -> float:
    """Above 0, and at most 1."""
    return positive(name, fraction(name, value))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The base of every config. `dataclasses.fields` gives each option's help in its metadata."""

    seed: int | None = option(None, optional(integer), "Makes a run repeatable on a CPU.")
    jit_compile: bool = option(True, flag, "Compile with XLA. Otherwise the same algorithm runs as a plain graph.")

    def __init_subclass__(cls) -> None:
        """Lets a subclass give an option a new default, as in `batch_size: int = 64`, and keep its check and help."""
        bases = filter(dataclasses.is_dataclass, reversed(cls.__mro__[1:]))  # `fields(cls)` has only the first base's.
        for field in {field.name: field for base in bases for field in dataclasses.fields(base)}.values():
            if not isinstance(default := vars(cls).get(field.name, field), dataclasses.Field):
                if field.name not in inspect.get_annotations(cls):
                    raise TypeError(f"{cls.__name__}.{field.name} needs a type annotation to be the option's default.")
                setattr(cls, field.name, dataclasses.field(default=default, metadata=field.metadata))

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Internal: the defaults that change because these options were given."""
        return {}

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if check := field.metadata.get("check"):
                object.__setattr__(self, field.name, check(field.name, getattr(self, field.name)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkOptions(Options):
    """The options of whatever trains a network."""

    learning_rate: float | LearningRateSchedule = option(
        3e-4, check_rate, "A number, or a Keras schedule over gradient steps. An optimiser object brings its own."
    )
    optimizer: str | keras.Optimizer = option("adam", check_optimizer, "A Keras optimiser's name, or one to clone.")
    batch_size: int = option(256, count, "Transitions in each gradient step.")
    hidden_sizes: tuple[int, ...] = option((256, 256), check_sizes, "The widths of each network's dense layers.")
    activation: str | Callable[..., Any] = option("relu", _activation, "The activation of those layers.")
    encoder: Callable[[Spec], keras.Layer] | None = option(
        None,
        optional(makes_layers("from the observation spec to a new Keras layer")),
        "A function from the observation spec to a new Keras layer, put before them.",
    )
    max_grad_norm: float | None = option(
        None, optional(positive), "Each loss's gradient is scaled down to this global norm."
    )

    @classmethod
    def implied_by(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        brings_rate = isinstance(given.get("optimizer"), keras.Optimizer) and "learning_rate" not in given
        return super().implied_by(given) | ({"learning_rate": own_rate(given["optimizer"])} if brings_rate else {})


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskConfig(Options):
    """A further base for the config of whatever can keep to legal actions."""

    action_mask: str | None = option(None, mask_key, "The observation's key that holds the legal actions.")


def make_config(kind: type[Config], options: Mapping[str, Any], agent: str) -> Config:
    """The config with these options. A misspelt one is an error that suggests the right one."""
    if inspect.get_annotations(kind) and "__dataclass_fields__" not in vars(kind):
        raise TypeError(f"{kind.__name__} needs the decorator @dataclasses.dataclass(frozen=True, kw_only=True).")
    names = [field.name for field in dataclasses.fields(kind)]
    for name in options.keys() - set(names):
        raise TypeError(f"{agent} has no option {name!r}. {_hint(name, names)}")
    return kind(**{**kind.implied_by(options), **options})


def _hint(name: str, names: list[str]) -> str:
    meant = [ours for ours, theirs in FOREIGN_NAMES.items() if name in theirs.split()]
    if present := [repr(ours) for ours in meant if ours in names]:
        return f"In tfrl, use {' and '.join(present)}. docs/migrating.md has the differences."
    close = [] if meant else difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Its options are: {', '.join(names)}."
