import types

import numpy as np
import pytest

import tfrl
from tests.ope.problems import JUDGED, MEANS, NAMES, about, bandit_rows, episode_rows, estimate, judged
from tfrl.logs import from_arrays
from tfrl.ope import DirectMethod, ImportanceSampling, OffPolicyEstimate, OffPolicyEstimator
from tfrl.specs import CategoricalSpec

KEYS = ["obs", "actions", "rewards", "action_prob", "eps_id"]


def as_batch(rows, chosen=slice(None)):
    return {key: values[chosen] for key, values in zip(KEYS, rows.values(), strict=False)}


class RllibPolicy:
    def compute_log_likelihoods(self, *, actions, obs_batch, state_batches, prev_action_batch, prev_reward_batch):
        self.given = state_batches, prev_action_batch, prev_reward_batch
        return np.log(JUDGED[obs_batch, actions])


class Recorder(OffPolicyEstimator):
    def estimate(self, batch):
        self.check_can_estimate_for(batch)
        return OffPolicyEstimate("mine", {"count": batch.count, "new": self.action_prob(batch), **batch})


def test_every_form_of_a_policy_gives_the_same():
    rows = episode_rows(100)
    matrix = JUDGED[rows["observations"]]
    for name in NAMES:
        expected = about(estimate(name, judged, rows))
        assert estimate(name, RllibPolicy(), rows) == expected
        assert estimate(name, matrix, rows) == expected
        assert getattr(tfrl.ope, name)(judged).estimate(as_batch(rows)).metrics == expected
    logged = matrix[np.arange(400), rows["actions"]]
    assert estimate(NAMES[0], logged, rows) == about(estimate(NAMES[0], judged, rows))
    with pytest.raises(ValueError, match="probability of every action"):
        estimate("DirectMethod", logged, rows)


def test_rllibs_method_gets_states_in_numeric_order():
    batch = {"obs": [0, 1], "actions": [2, 2], "prev_actions": [0, 2], **{f"state_in_{i}": i for i in (10, 2, 0)}}
    assert OffPolicyEstimator(policy := RllibPolicy()).action_prob(batch) == pytest.approx([0.7, 0.1])
    assert policy.given == ([0, 2, 10], [0, 2], None)


@pytest.mark.parametrize("policy", [judged, [0.1, 0.1, 0.2]])
def test_a_subclass_needs_only_estimate(policy):
    rows = {"observations": [0, 1, 1], "actions": [0, 2, 1], "rewards": [1, 2, 3], "probabilities": [1, 1, 1]}
    log = from_arrays(**rows, episode_ids=[5, 6, 5], extras={"note": list("abc")})
    mapping = dict(zip(KEYS, [*rows.values(), [5, 6, 5]], strict=True)) | {"note": list("abc")}
    for batch in (log, mapping):
        (estimator := Recorder(policy)).process(batch)
        (name, first), (_, second) = estimator.get_metrics()
        assert (name, first["count"], first["rewards"].tolist(), first["note"].tolist()) == (
            "mine",
            2,
            [1, 3],
            ["a", "c"],
        )
        assert [*first["new"], *second["new"]] == pytest.approx([0.1, 0.2, 0.1])
        assert estimator.get_metrics() == estimator.new_estimates == []


@pytest.mark.parametrize("name", NAMES)
def test_processed_episodes_average_to_the_whole_in_any_order(name):
    rows = episode_rows(30)
    options = {"model": "table"} if name in NAMES[2:] else {}
    whole = estimate(name, judged, rows, 0.9, **options)
    estimator = getattr(tfrl.ope, name)(judged, 0.9, **options)
    if hasattr(estimator, "fit"):
        with pytest.raises(ValueError, match=r"fit\(log\)"):
            estimator.process(as_batch(rows))
        estimator.fit(from_arrays(**rows))
    for part in (slice(80, None), slice(0, 4), slice(4, 80)):
        estimator.process(as_batch(rows, part))
    found = [metrics for _, metrics in estimator.get_metrics()]
    assert len(found) == 30
    assert np.mean([one["v_target"] for one in found]) == pytest.approx(whole["v_target"])
    assert found[0]["v_delta"] == found[0]["v_target"] - found[0]["v_behavior"]
    assert np.isnan(found[0]["lower"])


def test_a_mapping_without_ids_is_one_episode():
    batch = {"obs": [0, 0], "actions": [2, 2], "rewards": [1, 1], "action_prob": [0.35, 0.7]}
    name, found = ImportanceSampling(judged, 0.5).estimate(batch)
    assert (name, found["v_target"], found["episodes"]) == ("is", pytest.approx(3), 1)
    assert np.isnan(found["upper"])


def test_what_cannot_be_estimated_is_refused_as_in_rllib():
    batch, estimator = as_batch(bandit_rows(5)), ImportanceSampling(judged)
    for several in ({"a": batch, "b": batch}, types.SimpleNamespace(policy_batches={"a": batch})):
        for check in (estimator.check_can_estimate_for, DirectMethod(judged).estimate, Recorder(judged).process):
            with pytest.raises(ValueError, match="multi-agent"):
                check(several)
    del batch["action_prob"]
    with pytest.raises(ValueError, match="action_prob"):
        estimator.estimate(batch)
    DirectMethod(judged).check_can_estimate_for(batch)
    with pytest.raises(NotImplementedError):
        OffPolicyEstimator(judged).estimate(batch)


def test_create_takes_one_agents_exploring_policy_and_gamma():
    agent = types.SimpleNamespace(collect_policy=judged, config=types.SimpleNamespace(gamma=0.9))
    for given in (agent, {"only": agent}):
        estimator = ImportanceSampling.create(given)
        assert (estimator.policy, estimator.gamma) == (judged, 0.9)
    with pytest.raises(NotImplementedError, match="multi-agent"):
        ImportanceSampling.create({"a": agent, "b": agent})


def test_actions_are_matched_by_name_and_an_unknown_one_has_no_chance():
    log = from_arrays(None, ["a", "b", "z"], [0, 0, 0])
    uniform = tfrl.policies.UniformPolicy(log.observation_spec, CategoricalSpec(["b", "q", "r", "a"]))
    assert OffPolicyEstimator(uniform).action_prob(log) == pytest.approx([0.25, 0.25, 0])
    with pytest.raises(ValueError, match="action_spec that lists"):
        OffPolicyEstimator(lambda _: np.full((3, 4), 0.25)).action_prob(log)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda states: JUDGED[states][:, 0], r"\[N, K\]"),
        (lambda states: 2 * JUDGED[states], "sum of the policy's probabilities is"),
        (lambda states: np.nan * JUDGED[states], "row 0, the policy's probability is blank"),
        ([0.5] * 4, "array of 4 probabilities, but there are 5 rows"),
        ([0.5, 0.5, 2, 0.5, 0.5], "row 2, the new probability is 2"),
    ],
)
def test_a_policy_that_gives_no_probabilities_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        estimate(NAMES[0], policy, bandit_rows(5))


def test_a_subclass_of_the_weighted_estimator_is_still_normalised_over_all():
    class Noted(tfrl.ope.WeightedImportanceSampling):
        def estimate(self, batch):
            return super().estimate(batch)._replace(estimator_name="noted")

    (estimator := Noted(judged)).process(as_batch(rows := episode_rows(10)))
    names, found = zip(*estimator.get_metrics(), strict=True)
    assert set(names) == {"noted"}
    assert np.mean([one["v_target"] for one in found]) == pytest.approx(estimate(NAMES[1], judged, rows)["v_target"])


def test_a_fragment_has_the_fitted_logs_actions_and_its_own_time():
    estimator = DirectMethod(RllibPolicy()).fit(from_arrays(**episode_rows(5000)))
    estimator.process({"obs": [0], "actions": [0], "rewards": [0], "t": [3]})
    assert estimator.get_metrics()[0].metrics["v_target"] == pytest.approx(JUDGED[0] @ MEANS[0], abs=0.03)


def test_compare_averages_a_subclasses_episodes():
    class Doubling(OffPolicyEstimator):
        def estimate(self, batch):
            return OffPolicyEstimate(
                "twice", {"v_behavior": sum(batch["rewards"]), "v_target": 2 * sum(batch["rewards"])}
            )

    report = tfrl.ope.compare(
        from_arrays(None, [0] * 3, [1, 2, 3], episode_ids=[0, 0, 1]), {"p": judged}, 1, [Doubling]
    )
    assert (report.metrics["p"]["twice"]["v_target"], report.verdicts) == (6, {"p": "can't tell"})
