"""Conservative Q-learning, for learning from a log (Kumar et al., 2020, arXiv:2006.04779)."""

import dataclasses

from tensorflow import Tensor

from tfrl.agents._dqn import DQN, DQNConfig
from tfrl.base.options import option
from tfrl.internal.checks import non_negative
from tfrl.learners import Batch
from tfrl.losses import cql


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQLConfig(DQNConfig):
    """The options of `CQL`."""

    buffer_size: int = 100_000
    huber_delta: float = 1.0

    conservative_weight: float = option(
        1.0, non_negative, "The weight of the penalty on valuing other actions above the logged ones. 0 gives DQN."
    )


class CQL(DQN):
    """Conservative Q-learning: `DQN` with a penalty on the values of unlogged actions. Options are in `CQLConfig`."""

    config_class = CQLConfig
    config: CQLConfig

    def _regularized(
        self, loss: Tensor, metrics: dict[str, Tensor], q_t: Tensor, batch: Batch
    ) -> tuple[Tensor, dict[str, Tensor]]:
        penalty = cql.build_penalty_loss(q_t, batch.action, self.legal_actions(batch.observation), batch.weight)
        return loss + self._numbers.conservative_weight * penalty, {**metrics, "penalty": penalty}
