"""Checks of plain arguments. Each takes the argument's name and value, and returns the value, tidied."""

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Check: TypeAlias = Callable[[str, Any], Any]


def integer(name: str, value: Any, minimum: int = 0) -> int:
    """A whole number of at least `minimum`. `1e6` and scalar tensors count."""
    found = _real(name, value, "an integer")
    if not math.isfinite(found) or found != int(found) or found < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, but is {value!r}.")
    return int(found)


def count(name: str, value: Any) -> int:
    return integer(name, value, minimum=1)


def finite(name: str, value: Any) -> float:
    if not math.isfinite(_real(name, value, "a number")):
        raise ValueError(f"{name} must be a finite number, but is {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not 0 < _real(name, value, "a number") < math.inf:
        raise ValueError(f"{name} must be a finite number above 0, but is {value!r}.")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    if not 0 <= _real(name, value, "a number") < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, but is {value!r}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    if not 0 <= _real(name, value, "a number") <= 1:
        raise ValueError(f"{name} must be from 0 to 1, but is {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)


def key(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a key of the observation, as a string, but is {value!r}.")
    return value


def mask_key(name: str, value: Any) -> str | None:
    """A key, or None for no mask. True stands for the usual key."""
    if value is None or isinstance(value, bool):
        return "action_mask" if value else None
    return key(name, value)


def optional(check: Check) -> Check:
    """`check`, but letting None through."""
    return lambda name, value: None if value is None else check(name, value)


def _real(name: str, value: Any, expected: str) -> float:
    if hasattr(value, "numpy"):
        value = value.numpy()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {expected}, but is {value!r}.")
    return value  # type: ignore[return-value]
