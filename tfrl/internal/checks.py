"""Checks of plain arguments. Each takes the argument's name and value, and returns the value in standard form."""

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Check: TypeAlias = Callable[[str, Any], Any]


def integer(name: str, value: object, minimum: int = 0) -> int:
    """A whole number of at least `minimum`. `1e6` and scalar tensors count."""
    found = _real(name, value, "an integer")
    if not math.isfinite(found) or found != int(found) or found < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, but is {value!r}.")
    return int(found)


def count(name: str, value: object) -> int:
    return integer(name, value, minimum=1)


def finite(name: str, value: object) -> float:
    if not math.isfinite(found := _real(name, value, "a number")):
        raise ValueError(f"{name} must be a finite number, but is {value!r}.")
    return float(found)


def positive(name: str, value: object) -> float:
    if not 0 < (found := _real(name, value, "a number")) < math.inf:
        raise ValueError(f"{name} must be a finite number above 0, but is {value!r}.")
    return float(found)


def non_negative(name: str, value: object) -> float:
    if not 0 <= (found := _real(name, value, "a number")) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, but is {value!r}.")
    return float(found)


def fraction(name: str, value: object) -> float:
    if not 0 <= (found := _real(name, value, "a number")) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, but is {value!r}.")
    return float(found)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)


def key(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a key of the observation, as a string, but is {value!r}.")
    return value


def mask_key(name: str, value: object) -> str | None:
    """A key, or None for no mask. True stands for the usual key."""
    if value is None or isinstance(value, bool):
        return "action_mask" if value else None
    return key(name, value)


def keras_name(name: str, value: object, look_up: Callable[[str], Any], expected: str) -> str:
    problem = f"{name} must be {expected}, but is {value!r}."
    if not isinstance(value, str):
        raise TypeError(problem)
    try:
        look_up(value)
    except ValueError:
        raise ValueError(problem) from None
    return value


def optional(check: Check) -> Check:
    """`check`, but letting None through."""
    return lambda name, value: None if value is None else check(name, value)


def _real(name: str, value: object, expected: str) -> float:
    if hasattr(value, "numpy"):
        value = value.numpy()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be {expected}, but is {value!r}.")
    return value  # type: ignore[return-value]
