"""One of two workers, as test_devices.py starts them. It checks what it can alone, and writes down the rest."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

STRATEGY = tf.distribute.MultiWorkerMirroredStrategy()

import tfrl  # noqa: E402
from tests.bandits import problems  # noqa: E402
from tests.devices import learners  # noqa: E402
from tests.probes import values  # noqa: E402

INDEX, FOLDER = STRATEGY.cluster_resolver.task_id, Path(sys.argv[2])


def weights(agent):
    return [
        weight.tolist() for weight in values([*agent.trainable_variables, *agent.policy.network.preprocessor.variables])
    ]


def deep(kind):
    alone = learners.build(kind)
    with STRATEGY.scope():
        agent = learners.build(kind)
    batches = [learners.batch(agent, seed, rows) for seed, rows in enumerate([2, 3])]
    joined = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches)
    assert agent.train(batches[INDEX]) == pytest.approx(alone.train(joined), rel=1e-4, abs=1e-6)
    for ours, theirs in zip(weights(agent), weights(alone), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    learners.learn_match(agent, kind, out=FOLDER / f"{kind} of {INDEX}")
    return agent


def bandit(name):
    shards = [problems.rows(count, seed) for seed, count in enumerate([40, 70])]
    alone = problems.build(name, forgetting=0.5)
    with STRATEGY.scope():
        ours = problems.build(name, forgetting=0.5, seed=INDEX)
    with pytest.raises(ValueError, match="'reward' is nan"):
        ours.update(*shards[0][:2], shards[0][2] * (np.nan if INDEX else 1))
    ours.update(*problems.rows(70, 2) if INDEX else ([], [], []))
    tfrl.train_offline(ours, tfrl.logs.from_arrays(*shards[INDEX]), progress=False)
    tfrl.train_offline(ours, tfrl.logs.from_arrays(*shards[1 - INDEX]), progress=False)  # Each knows the other's rows.
    alone.update(*problems.rows(70, 2))
    alone.update(*map(np.concatenate, zip(*shards, strict=True)))
    np.testing.assert_allclose(ours.predict(problems.contexts(3)), alone.predict(problems.contexts(3)), rtol=1e-9)
    assert int(ours.env_steps) == 180
    return ours


def ranker(name):
    """One worker has no pages in the first call, and in the second each has its own."""
    rng, alone = np.random.default_rng(0), problems.build(name)
    with STRATEGY.scope():
        ours = problems.build(name, seed=INDEX)
    pages = rng.permuted(np.tile(np.arange(problems.ARMS), (150, 1)), axis=1)[:, :2]
    rows = problems.contexts(150), pages, 1.0 * (rng.random(pages.shape) < [0.6, 0.2])
    ours.update(*(x[:50] for x in rows) if INDEX else ([], [], []))
    ours.update(*(x[90:] if INDEX else x[50:90] for x in rows))
    for part in (slice(50), slice(50, None)):
        alone.update(*(x[part] for x in rows))
    np.testing.assert_allclose(ours.position_effects, alone.position_effects, rtol=1e-6)
    np.testing.assert_allclose(ours.predict(problems.contexts(3)), alone.predict(problems.contexts(3)), rtol=1e-6)
    assert ours.position_effects[1] < 0.7
    return ours


def first_life():
    agents = {kind: deep(kind) for kind in learners.KINDS}
    bandits = [bandit(name) for name in ("LinUCB", "BernoulliThompson", "NeuralLinear")]
    bandits += map(ranker, ["LinUCB", "CatalogBandit"])
    table = tfrl.envs.TableBandit(problems.contexts(4), np.eye(4), seed=0)
    assert len(tfrl.train(bandits[0], table, 5, progress=False).regret) == 5 and int(bandits[0].env_steps) == 190

    agent, env = agents["off-policy"], learners.match("off-policy")
    with pytest.raises(ValueError, match=r"agree on the number of steps, but have \[1, 2\]"):
        tfrl.train(agent, env, 4 + 4 * INDEX, progress=False)
    with pytest.raises(ValueError, match="holds another run"):
        tfrl.train(agent, env, 4, progress=False, out=FOLDER / "on-policy of 0")
    tfrl.train(agent, env, 400, progress=False, callbacks=[lambda *_: False] * INDEX, callback_every=10)
    assert int(agent.env_steps) == 812
    log = tfrl.logs.collect(agent.collect_policy, env, 20 + 9 * INDEX)
    tfrl.train_offline(agent, log, 300, progress=False)
    report(
        same=[*map(weights, agents.values()), *(one.predict(problems.contexts(3)).tolist() for one in bandits)],
        different=[np.ravel(part).tolist() for part in agent.buffer.gather_all()[:2]],
    )

    def die(agent, metrics):
        if INDEX == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    tfrl.train(agent, env, 400, False, die, callback_every=900, out=FOLDER / "run", checkpoint_every=40)


def second_life():
    with STRATEGY.scope():
        agent = tfrl.load(FOLDER / "run")
    start = int(agent.env_steps)
    tfrl.train(agent, learners.match("off-policy"), 1000 - start, progress=False, out=FOLDER / "run")
    assert agent.policy.act([[-1], [1]]).tolist() == [-1, 1]
    newest = [np.ravel(part)[-80:].tolist() for part in agent.buffer.gather_all()[:2]]
    newest.append(agent.collect_policy.act(np.ones((64, 1))).tolist())
    report(same=[start, int(agent.env_steps), weights(agent)], different=newest)


def report(**found):
    (FOLDER / f"{sys.argv[1]} {INDEX}.json").write_text(json.dumps(found))


{"first": first_life, "second": second_life}[sys.argv[1]]()
