"""A saved agent, back from its folder."""

import os
from pathlib import Path
from typing import Any

from tfrl.agents._saving import restore
from tfrl.training._run_folder import saved_agent_in


def load(path: str | os.PathLike[str], *, seed: int | None = None, **options: Any) -> Any:
    """The agent or bandit that `save` wrote, or that of a run folder's last checkpoint. It goes on identically.

    Nothing in the folder is run as code. The class of an agent of your own must have been imported.
    Like a new agent, it is placed by `tf.device` or a strategy's scope, wherever it was saved from.

    Args:
        path: The folder.
        seed: Starts new random streams, as each process that serves an exploring policy needs.
        **options: To replace saved ones, as `learning_rate=1e-4` does. One that the saved variables can't follow
            is refused. Here too goes what Keras can't rebuild in its safe mode, such as an `encoder` with a lambda.
    """
    return restore(saved_agent_in(Path(path)), options if seed is None else {**options, "seed": seed})
