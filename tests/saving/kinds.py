"""A tiny trained agent of every kind, with options that between them cover what a save can hold.

python -m tests.saving.kinds go-on FOLDER      loads each and records how it goes on, for test_every_kind.py
python -m tests.saving.kinds fixtures FOLDER   writes those of a new format version; never rewrite a released one's
"""

import collections
import json
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import tfrl
from tfrl.specs import BoundedTensorSpec, CategoricalSpec, DiscreteSpec, IdSpec, TensorSpec
from tfrl.testing import GraphMatch, random_values

NUMBERS = BoundedTensorSpec([2], tf.float32, 0, 50)
MASKED = {"x": NUMBERS, "legal": TensorSpec([3], tf.bool)}
SHOPPER = {"age": BoundedTensorSpec((), tf.float64, 18, 90), "country": CategoricalSpec(["PT", "Curaçao"])}
UNSORTED = collections.namedtuple("Seen", "z a")(NUMBERS, DiscreteSpec((), tf.int64, 1, 2))
IMAGE = TensorSpec([3, 3, 1], tf.uint8)
SIGNS, ITEMS = DiscreteSpec((), tf.int64, -1, 1), CategoricalSpec(["sku-1", "sku-2", "café"])
CATALOG = pd.DataFrame({"price": [5, None, 12.5], "tags": [["new", "red"], [], ["red"]]}, ITEMS.values)
UNEVEN = BoundedTensorSpec([2], tf.float32, [-2, 3], [1, 4])


def encoder(spec):
    return keras.Sequential([keras.layers.Dense(2), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)])


SCHEDULE = keras.optimizers.schedules.CosineDecay(0.1, 9)
DEEP = {
    "DQN": (MASKED, SIGNS, {"action_mask": "legal", "prioritized": True, "n_step": 2, "learning_rate": SCHEDULE}),
    "BootstrappedDQN": (NUMBERS, SIGNS, {"num_heads": 3, "bootstrap_probability": 0.5}),
    "DDPG": (NUMBERS, UNEVEN, {"encoder": encoder, "normalize_observations": True}),
    "TD3": (UNSORTED, UNEVEN, {"optimizer": keras.optimizers.SGD(1e-4, momentum=0.5)}),
    "SAC": (NUMBERS, UNEVEN, {"activation": keras.activations.gelu, "normalize_observations": True}),
    "CrossQ": (NUMBERS, UNEVEN, {}),
    "TQC": (NUMBERS, UNEVEN, {"quantiles": 3, "dropped_quantiles": 1}),
    "PPO": ((NUMBERS, SIGNS), UNEVEN, {"rollout_steps": 4, "epochs": 1}),
    "BC": (IMAGE, DiscreteSpec([2], tf.int64, 0, [1, 2]), {}),
    "TD3BC": (NUMBERS, UNEVEN, {}),
    "IQL": (NUMBERS, UNEVEN, {}),
    "CQL": (SHOPPER, ITEMS, {}),
}
BANDITS = {
    "LinUCB": (SHOPPER, ITEMS, {"min_probability": 0.1}),
    "LinearThompson": (MASKED, SIGNS, {"action_mask": "legal", "forgetting": 0.9}),
    "SquareCB": ({"x": NUMBERS, "arms": TensorSpec([3, 1])}, SIGNS, {"arm_features": "arms"}),
    "EpsilonGreedy": (NUMBERS, SIGNS, {}),
    "NeuralLinear": (NUMBERS, ITEMS, {"hidden_sizes": (3,), "buffer_size": 6, "train_every": 4, "gradient_steps": 2}),
    "BernoulliThompson": (ITEMS, {}),
    "CatalogBandit": (SHOPPER | {"user": IdSpec()}, CATALOG, {"table_size": 2**10, "forgetting": 0.9}),
}
NAMES = [*DEEP, *BANDITS]
_SINCE_2 = {"CatalogBandit", "CrossQ", "IQL", "TQC"}
NAMES_BY_VERSION = {"version_1": [name for name in NAMES if name not in _SINCE_2], "version_2": NAMES}


def trained(name):
    """It has learnt, and then seen more: so its ring has wrapped, or it holds part of a rollout."""
    *specs, options = (DEEP | BANDITS)[name]
    if name in BANDITS:
        agent = getattr(tfrl.bandits, name)(*specs, seed=1, **options)
    else:
        small = {"hidden_sizes": (3,), "batch_size": 4} | ({} if name == "PPO" else {"buffer_size": 6})
        agent = getattr(tfrl.agents, name)(*specs, seed=1, **small | options)
    go_on(agent, seed=0)
    if name in DEEP:
        agent.observe(steps(agent, seed=1))
    return agent


def observations(agent, seed=2):
    found = random_values(agent.observation_spec, 4, seed=seed)
    return {**found, "legal": ~np.eye(4, 3, dtype=bool)} if isinstance(found, dict) and "legal" in found else found


def steps(agent, seed):
    rest = random_values((agent.action_spec, BoundedTensorSpec((), tf.float32, 0, 1)), 4, seed=seed)
    flags = np.arange(4) == 0, np.arange(4) == 1
    return tfrl.Transition(observations(agent, seed), *rest, observations(agent, seed + 1), *flags)


def go_on(agent, seed):
    """Learns twice, and explores. Returns all that came of it, as plain data."""
    found = []
    for batch in (steps(agent, seed), steps(agent, seed + 1)):
        if isinstance(agent, tfrl.bandits.Bandit):
            agent.update(*batch[:3])
        else:
            agent.observe(batch)
            found.append(agent.learn())
        found.append([part.tolist() for part in agent.collect_policy.choose(batch.observation)])
    return [found, [weight.numpy().tolist() for weight in getattr(agent, "trainable_variables", ())]]


def portrait(agent, seen):
    """What a saved agent must still show in every later release. It depends on no random stream."""
    found = {"env_steps": int(agent.env_steps)}
    distribution = agent.collect_policy.distribution(seen)
    if isinstance(agent, tfrl.bandits.Bandit):
        return found | {"predictions": agent.predict(seen), "chances": distribution.probs_parameter()}
    likeliest = agent.policy.distribution(seen).mode()
    return found | {
        "gradient_steps": int(agent.learner.step),
        "actions": likeliest,
        "log_probs": distribution.log_prob(likeliest),
        "weights": [np.sum(weight) for weight in agent.learner.trainable_variables],
        "targets": [np.sum(weight) for weight in agent.learner.target_variables],
        "rewards": np.sort(np.ravel(agent.buffer.gather_all().reward)),
    }


def visits(number):
    """A day's table, with a country that the day before lacked, and from the second day on a blank."""
    countries = ["PT", "Curaçao", "NA"][number : number + 2] * 2
    return pd.DataFrame(
        {"age": [20, 30, 40, None if number else 50], "country": countries, "arm": 0, "reward": range(4)}
    )


def from_tables(name):
    log = tfrl.logs.read(visits(0), observation=["age", "country"])
    options = {"hidden_sizes": (3,), "buffer_size": 8} if name == "NeuralLinear" else {}
    bandit = getattr(tfrl.bandits, name)(log.observation_spec, 2, seed=0, **options)
    for number in range(2):
        tfrl.train_offline(bandit, tfrl.logs.read(visits(number), like=bandit), 2, progress=False)
    return bandit


def with_own_models():
    """Its actor and critics are whole models, after a frozen embedding that they all share."""
    table = keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(3, 2)])
    table.trainable = False

    def network(spec, outputs):
        return keras.Sequential([keras.Input(spec.shape), keras.layers.Dense(outputs)])

    options = {"encoder": lambda spec: table, "network": network, "batch_size": 4, "buffer_size": 6}
    go_on(agent := tfrl.agents.SAC(DiscreteSpec((), tf.int64, 0, 2), UNEVEN, seed=1, **options), seed=0)
    return agent


def with_parts():
    """Agents whose options bring state of their own, by the names of their fixtures."""
    mixed = {"sign": SIGNS, "amount": UNEVEN}
    recurrent = tfrl.agents.PPO(NUMBERS, mixed, seed=1, hidden_sizes=(3,), batch_size=4, recurrent_size=2, epochs=1)
    recurrent.observe(steps(recurrent, seed=0))
    goals = dict.fromkeys(["achieved_goal", "desired_goal"], NUMBERS) | {"screen": TensorSpec([32, 32], tf.uint8)}
    options = {"hidden_sizes": (), "batch_size": 4, "buffer_size": 6, "hindsight": True, "optimizer": "sgd"}
    hindsight = tfrl.agents.DQN(goals, SIGNS, seed=1, **options)
    for seed in range(2):
        hindsight.observe(steps(hindsight, seed))
    return {"PPO_recurrent_mixed": recurrent, "DQN_hindsight_frames": hindsight}


def parts_portrait(agent):
    (actions, _), state = agent.policy.step(observations(agent), agent.policy.initial_state(4))
    return [np.sum(leaf, dtype=np.float64) for leaf in tf.nest.flatten([actions, state, agent.buffer.gather_all()])]


def write_fixtures(folder):
    expected = {}
    for name in NAMES:
        (agent := trained(name)).save(folder / name)
        seen = observations(agent)
        expected[name] = {"observations": tf.nest.flatten(seen), "portrait": portrait(agent, seen)}
    for name in ("LinUCB", "NeuralLinear"):
        (agent := from_tables(name)).save(folder / f"{name}_from_tables")
        expected[f"{name}_from_tables"] = agent.predict(visits(1))
    (agent := with_own_models()).save(folder / "SAC_with_own_models")
    expected["SAC_with_own_models"] = agent.policy.act([0, 1, 2])
    for name, agent in with_parts().items():
        agent.save(folder / name)
        expected[name] = parts_portrait(agent)
    text = json.dumps(expected, default=lambda array: np.asarray(array).tolist())
    (folder / "expected.json").write_text(text + "\n", encoding="utf-8")
    env = tfrl.envs.make(GraphMatch(), 2)
    agent = tfrl.agents.PPO(env.observation_spec, env.action_spec, seed=0, hidden_sizes=(), rollout_steps=4)
    tfrl.train(agent, env, 14, out=folder / "run", eval_env=GraphMatch())
    shutil.rmtree(folder / "run" / "tensorboard")
    (folder / "run" / "curve.png").unlink()


if __name__ == "__main__":
    job, folder = sys.argv[1], Path(sys.argv[2])
    if job == "fixtures":
        write_fixtures(folder)
    else:
        (folder / "went_on.json").write_text(
            json.dumps({name: go_on(tfrl.load(folder / name, exact=True), 5) for name in NAMES})
        )
