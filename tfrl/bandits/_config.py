"""The options that bandits share."""

import dataclasses
from typing import Any

from tfrl.base.options import Options, option, share
from tfrl.internal.checks import flag, fraction, key, mask_key, non_negative, optional, positive


def _candidates_key(name: str, value: object) -> str | bool | None:
    return value if value is None or isinstance(value, bool) else key(name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BanditConfig(Options):
    """The options of every bandit."""

    regularization: float = option(1.0, positive, "The weight of the prior, in rows.")
    forgetting: float = option(1.0, share, "Earlier evidence shrinks by this factor in each call that learns.")
    min_probability: float = option(0.0, fraction, "Each legal arm gets at least this probability.")
    action_mask: str | None = option(None, mask_key, "The observation's key that holds the legal arms, [K].")
    candidates: str | bool | None = option(
        None,
        _candidates_key,
        "The observation's key that lists the arms on offer. By default 'candidates', if it has that.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContextualConfig(BanditConfig):
    """The options of every bandit that reads contexts."""

    arm_features: str | None = option(
        None, optional(key), "The observation's key that describes the arms, [K, d]. They then share one model."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearConfig(ContextualConfig):
    """The options of every bandit on a ridge regression."""

    interactions: bool = option(True, flag, "With arm_features, learn from each one's product with each other feature.")


def exploration() -> Any:
    return option(1.0, non_negative, "Scales how widely it explores; 0 is greedy.")
