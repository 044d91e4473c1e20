"""The tables that bandits are measured on. Each is contexts `[N, d]`, rewards `[N, K, S]`, and a number of rounds."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

UCI = {"mushroom": "mushroom.data", "shuttle": "shuttle.trn"}
TUNED = [*UCI, "linear", "clicks"]
UNSEEN = ["digits", "wine", "breast_cancer"]  # No default was chosen on these, which come with scikit-learn.


class Task(NamedTuple):
    contexts: np.ndarray
    rewards: np.ndarray
    rounds: int


def load(name: str, data: str | None = None) -> Task:
    if name == "mushroom":  # As in Riquelme, Tucker and Snoek, arXiv:1802.09127. The arms are to pass and to eat.
        kind, *columns = np.loadtxt(Path(data or "") / UCI[name], str, delimiter=",").T
        eating = np.where((kind == "e")[:, None], [5, 5], [5, -35])
        return Task(np.hstack(list(map(_one_hot, columns))), np.stack([0 * eating, eating], 1), 50_000)
    if name == "shuttle":
        table = np.loadtxt(Path(data or "") / UCI[name])
        return Task(table[:, :-1], _one_hot(table[:, -1])[..., None], 43_500)
    if name in UNSEEN:
        from sklearn import datasets

        contexts, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
        return Task(contexts, _one_hot(labels)[..., None], 3 * len(labels))
    return {"linear": linear, "clicks": clicks}[name]()


def linear(features: int = 32, arms: int = 20) -> Task:
    """Rewards of deviation 1 that are linear in the features, under noise of deviation 1."""
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(20_000, features))
    means = contexts @ rng.normal(size=(features, arms)) / np.sqrt(features)
    return Task(contexts, means[..., None] + np.array([-1, 1]), 20_000)


def clicks() -> Task:
    """Ten items that are clicked 4% of the time, at rates that are logistic in 8 features."""
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(5000, 8))
    rates = 1 / (1 + np.exp(3.4 - rng.normal(0, 0.4, 10) - contexts @ rng.normal(0, 0.2, (8, 10))))
    return Task(contexts, (rates[..., None] > (np.arange(200) + 0.5) / 200).astype(np.float32), 50_000)


def _one_hot(column: np.ndarray) -> np.ndarray:
    return (column[:, None] == np.unique(column)).astype(np.float32)
