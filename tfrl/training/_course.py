"""What `train` and `train_offline` work through."""

import abc
from typing import Any

from tfrl.learners import Metrics
from tfrl.training._history import History

_SECONDS = 0.2


class Course(abc.ABC):
    """An environment or a log, taken in steps. Building one checks it, and changes nothing.

    Attributes:
        agent: Who learns.
        total: How many steps this call is to take.
        size: How many of `unit` one step is.
        stride: How far one step moves the `counter`.
        history: What this call has done so far.
        latest: The metrics of the last round of learning.
    """

    agent: Any
    total: int
    unit = "step"
    size = stride = 1

    def __init__(self, agent: Any) -> None:
        self.agent, self.history, self.latest = agent, History(), Metrics()

    @abc.abstractmethod
    def begin(self) -> None: ...

    @abc.abstractmethod
    def counter(self) -> int:
        """The agent's count that times callbacks, evaluations and checkpoints."""

    @abc.abstractmethod
    def advance(self, most: int) -> int:
        """Takes at least one step and at most `most`, and returns how many.

        It returns soon, for the sake of the progress bar and Ctrl-C. After step `most` the course may pause.
        """

    @abc.abstractmethod
    def metrics(self) -> Metrics:
        """For callbacks."""

    def _next_pace(self, pace: int, rate: float) -> int:
        """The steps for a compiled call, after one of `pace` that took `rate` a second.

        Neither the progress bar nor Ctrl-C can reach into a call, so it should be short. But workers' calls must be
        equally long, whatever their clocks say.
        """
        return max(min(int(rate * _SECONDS), 4 * pace), 1) if self.agent.workers.count == 1 else self.total

    def flush(self) -> None:  # noqa: B027
        """Gives the agent every step taken, if some have been held back."""

    def resume(self) -> None:  # noqa: B027
        """Catches up with what others did during a pause."""

    def agreed(self) -> dict[str, Any]:
        """What must be the same for all workers."""
        return {"the number of steps": self.total, "the agent's count of steps": self.counter()}

    def bookmark(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Where it has got to, besides the agent's own state, as plain data and as tensors."""
        return {}, {}

    def go_to(self, plain: dict[str, Any], arrays: dict[str, Any]) -> None:  # noqa: B027
        """Goes on from a `bookmark`, which may be that of another course."""
