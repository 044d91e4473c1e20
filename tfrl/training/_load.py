"""A saved agent, back from its folder."""

import os
from typing import Any

from tfrl.base import saving
from tfrl.base.agent import BaseAgent
from tfrl.internal import checks
from tfrl.internal.files import local_path
from tfrl.training.run_folder import saved_agent_in


def load(path: str | os.PathLike[str], *, exact: bool = False, seed: int | None = None, **options: Any) -> Any:
    """The agent or bandit that `save` wrote, or that of a run folder's last checkpoint.

    `tfrl.train` and `train_offline` go on exactly as they would have. A policy's `choose`, `act` and call draw afresh
    after each load, so that processes which serve one save don't all make the same choices.

    Nothing in the folder is run as code. The class of an agent of your own must have been imported.
    Like a new agent, it is placed by `tf.device` or a strategy's scope, wherever it was saved from.

    Args:
        path: The folder.
        exact: Whether those calls too draw what the saved agent would have, as a loop of your own needs to resume
            exactly. Not for serving: every load would make the same choices, whatever probabilities it logged.
        seed: Starts all random streams again from this seed.
        **options: To replace saved ones, as `learning_rate=1e-4` does. One that the saved variables can't follow
            is refused. Here too goes what a save doesn't hold, such as an `encoder` with a lambda.

    Example:
        >>> agent = tfrl.load("runs/cart", learning_rate=1e-4)
    """
    if checks.flag("exact", exact) and seed is not None:
        raise ValueError("exact=True restores the random streams, and seed starts new ones. Give one of the two.")
    changes = options if seed is None else {**options, "seed": seed}
    return saving.read(saved_agent_in(local_path(path)), BaseAgent, changes, exact=exact)  # type: ignore[type-abstract]
