"""The count that exploration schedules follow."""

import tensorflow as tf

from tfrl.internal.runtime.state import State
from tfrl.internal.runtime.variables import counter


class ExplorationClock(tf.Module):
    """Counts the transitions observed or, for a user who keeps them in a buffer of their own, the actions drawn.

    Those count only at the next update, so that a policy's probabilities stay as they are until it learns.

    Attributes:
        steps: The count.
        drawn: How many actions the user has drawn from the exploring policy.
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps, self.drawn, self._counted = counter(), counter(), counter()

    def named_state(self) -> State:
        return {"drawn": self.drawn, "counted": self._counted}

    def catch_up_ops(self, observed: tf.Tensor, implied: tf.Tensor) -> None:
        """Follows an update from the user's experience. If they draw no actions either, the count is that `implied`."""
        followed = tf.where(self.drawn > 0, self.steps + self.drawn - self._counted, implied)
        self.steps.assign(tf.where(observed == 0, followed, self.steps))
        self._counted.assign(self.drawn)
