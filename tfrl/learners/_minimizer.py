"""One objective with its own optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfrl.learners._objective import Objective
from tfrl.learners.optimizers import make_optimizer
from tfrl.losses import per_sample
from tfrl.networks import Network
from tfrl.networks.convolutions import quick_convolutions
from tfrl.networks.weights import raw

# A loop must know the size of what it carries before its body is traced, and only tracing a loss
# tells what it reports. So every report has this many slots.
REPORT_SIZE = 16


class Proposal(NamedTuple):
    gradients: list[tf.Tensor]
    report: tf.Tensor  # [REPORT_SIZE]: 1 if the objective ran, its loss, then its metrics.
    priorities: tf.Tensor | None = None


class Minimizer:
    """Splits a gradient step in two, so that the learner can look at every gradient before it applies any."""

    def __init__(
        self,
        objective: Objective,
        optimizer: str | keras.Optimizer,
        rate: Callable[[], tf.Tensor],
        max_grad_norm: Callable[[], tf.Tensor] | None,
        adam_beta_1: float,
    ) -> None:
        self.objective = objective
        self.layers = [part for part in objective.trains if isinstance(part, keras.Layer)]
        owned = [part.trainable_variables if isinstance(part, keras.Layer) else [part] for part in objective.trains]
        spared = {id(weight) for layer in objective.spares for weight in layer.weights}
        self.variables = list({id(v): v for group in owned for v in group if id(v) not in spared}.values())
        if not self.variables:
            raise ValueError(f"The objective {objective.name!r} has no trainable variables. Build its layers first.")
        self.metric_names: list[str] = []  # Known once the loss has been traced.
        self._rate, self._max_grad_norm = rate, max_grad_norm
        self.optimizer = make_optimizer(optimizer, rate, self.variables, adam_beta_1)

    def propose(self, batch: Any, seed: tf.Tensor, step: tf.Tensor) -> Proposal:
        def idle() -> Proposal:
            zeros = [tf.zeros(variable.shape, variable.dtype) for variable in self.variables]
            return Proposal(self.optimizer.arrange(zeros), tf.zeros(REPORT_SIZE))

        return on_multiples(step, self.objective.every, lambda: self._differentiate(batch, seed), idle)

    def clip(self, proposal: Proposal) -> tuple[list[tf.Tensor], tf.Tensor]:
        """The gradients to apply, and whether they and the loss are finite."""
        gradients, norm = proposal.gradients, tf.linalg.global_norm(proposal.gradients)
        if self._max_grad_norm is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, tf.cast(self._max_grad_norm(), norm.dtype), norm)
        stride = norm * tf.cast(self._rate(), norm.dtype)  # This may overflow where neither does.
        return gradients, tf.math.is_finite(proposal.report[1]) & tf.math.is_finite(stride)

    def apply(self, gradients: list[tf.Tensor], step: tf.Tensor) -> None:
        every = self.objective.every
        on_multiples(step, every, lambda: self.optimizer.apply(gradients, step // every))

    def _penalties(self) -> list[tf.Tensor]:
        """The layers' regularisers. A shared encoder's count once, and a spared layer's not at all."""
        encoders = [layer.encoder for layer in self.layers if isinstance(layer, Network) and layer.encoder is not None]
        repeats = [x for i, x in enumerate(encoders) if any(x is earlier for earlier in encoders[:i])]
        uncounted = [term for layer in [*repeats, *self.objective.spares] for term in layer.losses]
        return [term for layer in self.layers for term in layer.losses] + [-term for term in uncounted]

    def _differentiate(self, batch: Any, seed: tf.Tensor) -> Proposal:
        name, sources = self.objective.name, [raw(variable) for variable in self.variables]
        with tf.GradientTape(watch_accessed_variables=False) as tape, quick_convolutions(self.layers):
            tape.watch(sources)
            result = self.objective.loss(batch, seed)
            loss, metrics, *errors = result if isinstance(result, tuple) else (result, {})
            if loss.shape.rank != 0:
                raise ValueError(f"The objective {name!r} must return a scalar loss, but gave shape {loss.shape}.")
            for key, value in metrics.items():
                if key in ("loss", f"{name}_loss") or tf.convert_to_tensor(value).shape.rank != 0:
                    raise ValueError(
                        f"The objective {name!r} can't report {key!r}: a metric must be a scalar, "
                        f"and 'loss' and '{name}_loss' are taken."
                    )
            loss += sum(tf.cast(tf.reduce_sum(term), loss.dtype) for term in self._penalties())
        found = tape.gradient(loss, sources)
        if all(gradient is None for gradient in found):
            raise ValueError(f"The loss of the objective {name!r} doesn't depend on anything that it trains.")
        gradients = [
            tf.zeros_like(source) if gradient is None else tf.convert_to_tensor(gradient)
            for gradient, source in zip(found, sources, strict=True)
        ]
        if len(metrics) > REPORT_SIZE - 2:
            raise ValueError(f"The objective {name!r} reports {len(metrics)} metrics; the most is {REPORT_SIZE - 2}.")
        self.metric_names = list(metrics)
        values = [1.0, *(tf.cast(value, tf.float32) for value in (loss, *metrics.values()))]
        report = tf.pad(tf.stack(values), [[0, REPORT_SIZE - len(values)]])
        priorities = (
            tf.abs(tf.cast(*per_sample(errors=errors[0]), tf.float32)) if errors and self.objective.every == 1 else None
        )
        return Proposal(self.optimizer.arrange(gradients), report, priorities)


def on_multiples(
    step: tf.Tensor, interval: int, then: Callable[[], Any], otherwise: Callable[[], Any] = lambda: None
) -> Any:
    """`then()` if `step` is a multiple of `interval`, else `otherwise()`."""
    return then() if interval == 1 else tf.cond(step % interval == 0, then, otherwise)
