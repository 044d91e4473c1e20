"""Cross-fitting for catalogues and pages. `CatalogBandit`'s model predicts the rewards of a few arms in each row."""

import functools
import json
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfrl.bandits import BanditPolicy, CatalogBandit
from tfrl.base.state import entries
from tfrl.internal.runtime.compiled import bucket
from tfrl.internal.runtime.random import derive
from tfrl.logs import Log
from tfrl.ope._bounds import reward_range_of
from tfrl.ope._cross_fit import COMPARED, ModelOptions, ModelValues, episode_ids, folds_of
from tfrl.ope._discrete_targets import MANY_ARMS
from tfrl.ope._offers import OfferTarget
from tfrl.ope._value_model import ModelSupport
from tfrl.ope._weighted_log import WeightedLog
from tfrl.ope.targets import Draws
from tfrl.policies import Policy
from tfrl.specs import Actions, DiscreteSpec, IdSpec, ItemsSpec
from tfrl.specs.nests import leaves_by_path
from tfrl.specs.serialization import from_plain, to_plain
from tfrl.specs.types import all_categories, category_counts
from tfrl.specs.validation import BATCH
from tfrl.tables.items import items_in_frame

_WEIGHTS_FOR_A_ROW = 256


def has_ids(log: Log) -> bool:
    return any(isinstance(spec, IdSpec) for _, spec in leaves_by_path(log.observation_spec))


def suits_catalog_model(weighted: WeightedLog) -> bool:
    """Whether the log is a bandit's, with pages, candidates, items, ids or many arms."""
    log, actions = weighted.log, Actions(weighted.log.action_spec)
    if isinstance(weighted.target, OfferTarget):
        return True
    is_large = actions.choices > MANY_ARMS or has_ids(log) or _has_features(log.action_spec)
    return (
        is_large and actions.kind == "discrete" and weighted.episodes.longest == 1 and bool(weighted.terminated.all())
    )


class CatalogFit:
    """A model for each fold of a log, in memory that follows the rows and not the arms.

    On a page, an arm's value is its own reward plus what the policy's pages earn below that slot. The estimate is
    unbiased whatever the model, as in Kiyohara et al. (arXiv:2202.01562).
    """

    def __init__(self, weighted: WeightedLog, options: ModelOptions) -> None:
        self.source, self._range = weighted, reward_range_of(weighted, options.reward_range)
        self._folds = folds_of(weighted, options, derive(options.seed, "cross-fit"))
        log, count = weighted.log, len(weighted.target.action_shares()[0]) or Actions(weighted.log.action_spec).choices
        specs = to_plain(log.observation_spec), to_plain(_arms(weighted, count))
        size = min(bucket(len(log) * _WEIGHTS_FOR_A_ROW), 2**22)
        self._bandit, blank = _blank_bandit(json.dumps([*specs, _keys(weighted) | {"table_size": size}]))
        self._count, self._fitted = count, list[dict[str, np.ndarray]]()
        taken, folds = weighted.target.taken(), weighted.episodes.unordered(weighted.episodes.spread(self._folds))
        with self._bandit.call_lock:
            leaves = [*self._contexts(log), taken, log.rewards]
            order = np.random.default_rng(derive(options.seed, "rows")).permutation(len(log))
            for fold in range(self._folds.max() + 1):
                self._load(blank)
                rows = order[((folds != fold) & (taken >= 0) & (taken < count))[order]]
                slots = None if log.positions is None else log.positions[rows]
                self._bandit.intake.learn([leaf[rows] for leaf in leaves], slots=slots)
                self._fitted.append(_state(self._bandit))

    def values(self, weighted: WeightedLog) -> ModelValues:
        """As `CrossFit.values`."""
        log, pages, target = weighted.log, weighted.episodes, weighted.target
        folds = self._folds[episode_ids(self.source).get_indexer(episode_ids(weighted))]
        (given_above, overall), taken = target.draws(), target.taken().clip(0, self._count - 1)
        if max(given_above.arms.max(), overall.arms.max()) >= self._count:
            raise ValueError("The policy has other actions than when the model was fitted. Call fit again.")
        owners = pages.unordered(pages.spread(np.arange(pages.count)))
        compared = np.flatnonzero(owners % -(-pages.count // COMPARED) == 0)
        found, by_fold = np.empty([5, len(log)]), []
        with self._bandit.call_lock:
            leaves = self._contexts(log)

            def predict(rows: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
                arms = np.column_stack([draws.arms[rows], taken[rows]])
                rewards = self._bandit.predict_arms([leaf[rows] for leaf in leaves], arms, log.slots[rows]).clip(
                    *self._range
                )
                return np.einsum("bc,bc->b", rewards[:, :-1], draws.probs[rows]), rewards

            for fold, fitted in enumerate(self._fitted):
                self._load(fitted)
                for rows in np.array_split(own := np.flatnonzero(folds[owners] == fold), len(own) // 2**16 + 1):
                    here, rewards = predict(rows, given_above)
                    usual = here if overall is given_above else predict(rows, overall)[0]
                    found[:, rows] = here, usual, rewards[:, -1], rewards.min(axis=1), rewards.max(axis=1)
                discounts = weighted.discounts[pages.unordered(pages.steps)[compared]]
                by_fold.append(predict(compared, overall)[0] @ discounts / len(set(owners[compared])))
        here, usual, chosen, least, most = map(pages.ordered, found)
        below = pages.to_go(usual, weighted.gamma) - usual
        surprises = np.where(pages.steps > 0, here - usual, 0)  # What the logged slots above change.
        td_errors = weighted.rewards - chosen + weighted.gamma * np.roll(surprises, -1)
        starts = (here + below)[pages.firsts]
        return ModelValues(starts, td_errors, least + below, most + below, np.array(by_fold), _support(weighted))

    def _contexts(self, log: Log) -> list[np.ndarray]:
        return self._bandit.inputs.features(log.contexts, "The model", BATCH)[0]

    def _load(self, state: Mapping[str, np.ndarray]) -> None:
        for name, entry in entries(self._bandit).items():
            entry.assign(state[name])


@functools.lru_cache(maxsize=1)
def _blank_bandit(description: str) -> tuple[CatalogBandit, dict[str, np.ndarray]]:
    """With its state before it learns. One serves every fold and policy, as tracing is slower than a small fit."""
    observation_spec, action_spec, options = json.loads(description)
    bandit = CatalogBandit(from_plain(observation_spec), from_plain(action_spec), seed=0, **options)
    return bandit, _state(bandit)


def _state(bandit: CatalogBandit) -> dict[str, np.ndarray]:
    return {name: np.array(entry.read_value()) for name, entry in entries(bandit).items()}


def _has_features(spec: tf.TensorSpec) -> bool:
    return isinstance(spec, ItemsSpec) and bool(spec.features)


def _arms(weighted: WeightedLog, count: int) -> tf.TensorSpec:
    """The policy's arms in its own order, with the features that it or else the log has."""
    logged = weighted.log.action_spec
    spec = weighted.policy.action_spec if isinstance(weighted.policy, Policy) else logged
    if category_counts(spec) != count:
        return DiscreteSpec((), tf.int64, 0, count - 1)
    if _has_features(spec) or not _has_features(logged):
        return spec
    names = all_categories(spec).tolist()
    table = logged.with_values(name for name in names if name not in logged.positions)
    return items_in_frame(table.to_frame().loc[names].rename_axis(logged.index_name or "item"), logged)


def _keys(weighted: WeightedLog) -> dict[str, object]:
    """The options that say which of the log's observations are no features of the context."""
    spec, policy = weighted.log.observation_spec, weighted.policy
    if not (isinstance(policy, BanditPolicy) and isinstance(spec, Mapping)):
        return {}
    problem = policy.problem
    keys = {"action_mask": problem.mask_key, "arm_features": problem.arms_key, "candidates": problem.candidates_key}
    return {
        option: key for option, key in keys.items() if key in spec and spec[key].shape == problem.built_spec[key].shape
    }


def _support(weighted: WeightedLog) -> ModelSupport:
    means, counts = weighted.target.action_shares()
    variance = np.sum(means[counts > 0] ** 2 / counts[counts > 0])
    return ModelSupport(weighted.unlogged_share, 1 / max(variance, 1 / len(weighted.log)))
