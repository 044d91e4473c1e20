"""Agents of a user's own, which hold their state in every way that a save must find. They use only the 0.1.0 API."""

import dataclasses

import keras
import tensorflow as tf

import tfrl
from tests.saving import kinds
from tfrl.learners import Objective
from tfrl.networks import Network, Preprocessor, WithPrior
from tfrl.policies import categorical, epsilon_greedy


class Notes(tf.Module):
    def __init__(self):
        self._calls, self.noise = tf.Variable(0.0), tf.random.Generator.from_seed(3)


class Counting(Network):
    def __init__(self, spec):
        super().__init__(spec, 1, hidden_sizes=())
        self.extra = keras.Variable(0.0, trainable=False)


class Thrifty(tfrl.bandits.LinUCB):
    def __init__(self, *specs, **options):
        super().__init__(*specs, **options)
        self.spent = tf.Variable(0.0)


class Collector(tfrl.agents.DQN):
    """Has a learner, and a subclass of `Network`, of its own."""

    def build(self):
        self.frozen, bonus = Counting(self.observation_spec), self.make_network(1)
        self.aux = tfrl.learners.Learner([Objective("bonus", None, [bonus])])
        return super().build()


class Hoarder(tfrl.agents.Agent):
    """Has networks in a dict, in private attributes and in none, and a variable that only a closure holds."""

    def build(self):
        self.networks, self._target, self._model = {"q": self.make_network(3)}, self.make_network(3), Notes()
        acting, unlisted = WithPrior(self.networks["q"], self.make_network(3), 0.5), self.make_network(1)
        scale = keras.Variable(1.0)

        def loss(batch, seed):
            self._model._calls.assign_add(1)
            target = batch.reward + self._target(batch.next_observation)[:, 0] + self._model.noise.normal([])
            q = (
                scale * acting(batch.observation, training=True)[:, 0]
                + unlisted(batch.observation, training=True)[:, 0]
            )
            return tf.reduce_mean(tf.square(q - target)), {"calls": self._model._calls.read_value()}

        return tfrl.agents.Wiring(
            network=acting,
            policy=epsilon_greedy,
            collect_policy=lambda q: categorical(scale * q, self.action_spec),
            objectives=[Objective("td", loss, [self.networks["q"], unlisted, scale])],
            targets=[(self.networks["q"], self._target)],
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class WideConfig(tfrl.agents.OnPolicyConfig):
    rollout_steps: int = 4


class Wide(tfrl.agents.Agent):
    """Holds no attribute. Its actor has a normaliser of its own, and a weight too large to be packed with the rest."""

    config_class = WideConfig

    def build(self):
        actor = Network(Preprocessor(self.observation_spec, normalize=True), 3, hidden_sizes=(91, 91))
        value = self.make_network(1)

        def loss(batch, seed):
            log_prob = categorical(actor(batch.observation), self.action_spec).log_prob(batch.action)
            errors = tf.square(value(batch.observation)[:, 0] - batch.returns)
            return tf.reduce_mean(batch.weight * (errors - batch.advantage * log_prob))

        return tfrl.agents.Wiring(
            network=actor,
            policy=epsilon_greedy,
            collect_policy=lambda logits: categorical(logits, self.action_spec),
            objectives=[Objective("both", loss, [actor, value])],
            value=value,
        )


OPTIONS = {
    Hoarder: {"buffer_size": 6, "optimizer": "rmsprop", "encoder": kinds.encoder},
    Wide: {"epochs": 1},
}


def trained(kind):
    agent = kind(kinds.NUMBERS, kinds.SIGNS, seed=1, hidden_sizes=(3,), batch_size=4, **OPTIONS[kind])
    kinds.go_on(agent, seed=0)
    return agent


def marked():
    """Each has a variable of its own at 5."""
    bandit, agent = Thrifty(2, 3), Collector(kinds.NUMBERS, kinds.SIGNS, hidden_sizes=(), buffer_size=2)
    for variable in (bandit.spent, agent.frozen.extra, agent.aux.step):
        variable.assign(5)
    return bandit, agent
