"""One call of `train` or `train_offline`: its steps, and what happens between them."""

import contextlib
import dataclasses
import functools
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from tfrl.base.agent import BaseAgent
from tfrl.envs.factory import as_environment
from tfrl.envs.rollout import Rollout, require_match
from tfrl.internal import checks, storage
from tfrl.internal.aliases import EnvLike
from tfrl.internal.files import local_path
from tfrl.internal.runtime.random import derive
from tfrl.learners import Metrics
from tfrl.training._evaluate import MAX_EPISODE_STEPS
from tfrl.training._history import History
from tfrl.training._loop import Loop
from tfrl.training._signals import held_signals
from tfrl.training._tally import as_number, renamed
from tfrl.training.run_folder import RunFolder

Callback = Callable[[Any, Metrics], Any]

_EVAL_EVERY = 10_000
_ROLL_CALL = 256  # Steps between the points at which workers agree whether to stop.


@dataclasses.dataclass
class Plan:
    """The checked options of `tfrl.train` that aren't about learning. An interval of None means never."""

    progress: bool
    callbacks: Iterable[Callback] | Callback
    callback_every: int | None
    out: str | os.PathLike[str] | None
    overwrite: bool
    checkpoint_every: int | None
    eval_env: EnvLike
    eval_every: int | None
    eval_episodes: int
    log_every: int | None = None

    def __post_init__(self) -> None:
        self.functions = (
            [self.callbacks] if callable(self.callbacks) or not np.iterable(self.callbacks) else list(self.callbacks)
        )
        if wrong := [callback for callback in self.functions if not callable(callback)]:
            raise TypeError(f"A callback must be a function f(agent, metrics), but got {wrong[0]!r}.")
        every = checks.count("callback_every", self.callback_every)
        self.callback_every = every if self.functions else None
        self.checkpoint_every = checks.optional(checks.count)("checkpoint_every", self.checkpoint_every)
        self.eval_every = checks.optional(checks.count)("eval_every", self.eval_every)
        self.overwrite = checks.flag("overwrite", self.overwrite)
        self.eval_episodes = checks.count("eval_episodes", self.eval_episodes)
        self.folder = None if self.out is None else local_path(self.out)
        if self.checkpoint_every and self.out is None:
            raise ValueError("checkpoint_every needs out, the run folder to write checkpoints to.")
        if self.eval_env is not None:
            self.eval_env, self.eval_every = as_environment(self.eval_env), self.eval_every or _EVAL_EVERY
        elif self.eval_every:
            raise ValueError("eval_every needs eval_env, a separate environment to evaluate on.")


def run(make_loop: Callable[[], Loop], agent: BaseAgent, plan: Plan) -> History:
    """Takes a loop's steps. Of several workers, the chief alone evaluates, writes and shows progress."""
    with contextlib.ExitStack() as claims:
        return Run(make_loop, agent, plan, claims).complete()


class Run:
    """What falls between a loop's steps: callbacks, evaluations, checkpoints, signals, and the agreement of workers."""

    def __init__(
        self, make_loop: Callable[[], Loop], agent: BaseAgent, plan: Plan, claims: contextlib.ExitStack
    ) -> None:
        self._agent, self._plan, self.workers = agent, plan, agent.workers
        self._folder: RunFolder | None = None
        with agent.call_lock:
            with self.workers.all_or_none():
                self._loop = loop = make_loop()
                if plan.eval_env is not None:
                    require_match(agent.policy, plan.eval_env, "agent")
                if plan.folder is not None and self.workers.is_chief:
                    claims.enter_context(storage.claimed(plan.folder.absolute()))
                    self._folder = RunFolder(plan.folder, loop, overwrite=plan.overwrite)
            self._require_agreement()
            loop.begin()
            agent.provenance.settings.update(  # For `tfrl train --resume`.
                checkpoint_every=plan.checkpoint_every,
                eval_every=plan.eval_every or 0,
                eval_episodes=plan.eval_episodes,
            )
        own = [
            plan.callback_every,
            plan.log_every,
            *([plan.checkpoint_every, plan.eval_every] if self.workers.is_chief else []),
        ]
        self._intervals = {every for intervals in self.workers.poll(own) for every in intervals if every}
        if self.workers.count > 1:
            self._intervals.add(_ROLL_CALL * loop.stride)

    def complete(self) -> History:
        loop, plan = self._loop, self._plan
        name = f"{type(self._agent).__name__} on {self._agent.device_names()}"
        shown = plan.progress and self.workers.is_chief
        with held_signals(plan.out is not None or self.workers.count > 1) as caught:
            with self.workers.all_or_none():
                if self._folder is not None:
                    self._folder.begin()
            try:
                with tqdm(desc=name, total=loop.total * loop.size, unit=loop.unit, disable=not shown) as bar:
                    self._work(bar, caught)
            finally:
                loop.flush()
                if self._folder is not None:
                    self._folder.write(final=True)
            self.workers.poll(None)  # So that on any worker, the run is on disk when the call returns.
        return loop.history

    def _work(self, bar: tqdm, caught: list[int]) -> None:
        loop, plan, left, episodes = self._loop, self._plan, self._loop.total, 0
        alone = self.workers.count == 1
        while left:
            start = loop.counter()
            steps = min([left, *(-((start % every - every) // loop.stride) for every in self._intervals)])
            while steps > 0 and not (caught and alone):
                taken = loop.advance(steps)
                steps, left = steps - taken, left - taken
                if not bar.disable and episodes != (episodes := loop.history.episode_count()):
                    bar.set_postfix_str(f"return {loop.history.recent_return():.5g}", refresh=False)
                bar.update(taken * loop.size)
                if self._folder is not None and not plan.checkpoint_every and left and self._folder.overdue():
                    loop.flush()
                    self._folder.write()
            hooks = plan.callback_every, plan.checkpoint_every, plan.eval_every
            if alone and left and not (caught or any(self._crossed(start, every) for every in hooks)):
                self._note(loop.take_means(last=False))  # No one else gets the agent, so the loop needn't pause.
                continue
            stop = not self._pause(start, last=not left) or bool(caught)
            if not left or any(self.workers.poll(stop)):
                return
            loop.resume()

    def _pause(self, start: int, *, last: bool) -> bool:
        """Does what has fallen due since the counter was at `start`, and returns whether to go on."""
        loop, plan = self._loop, self._plan
        loop.flush()
        crossed = functools.partial(self._crossed, start)
        row = loop.take_means(last=last) if plan.log_every and (last or crossed(plan.log_every)) else {}
        try:
            if self.workers.is_chief and plan.eval_every and (last or crossed(plan.eval_every)):
                self._evaluate()
            if self._folder is not None and crossed(plan.checkpoint_every):
                self._folder.write()
            if not crossed(plan.callback_every):
                return True
            go_on, noted = self._call_back(Metrics(loop.metrics(), **row))
            row |= noted | (loop.take_means(last=False) if plan.log_every and not go_on else {})
            return go_on
        finally:  # After the callbacks, since a row that has been written can't gain their numbers.
            self._note(row)

    def _crossed(self, start: int, every: int | None) -> bool:
        return every is not None and self._loop.counter() // every > start // every

    def _note(self, row: dict[str, float]) -> None:
        if row:
            metrics = {name: x for name, x in self._loop.metrics().items() if name != "episodes"}
            self._loop.history.step_rows.append(metrics | row)

    def _call_back(self, metrics: Metrics) -> tuple[bool, dict[str, float]]:
        """Returns whether to go on, and the numbers in the dicts that the callbacks returned, but for those given."""
        loop = self._loop
        if loop.history.evaluation_rows:
            metrics["evaluation_return"] = loop.history.evaluation_rows[-1]["mean_return"]
        answers = [callback(self._agent, Metrics(metrics)) for callback in self._plan.functions]
        pairs = [pair for answer in answers if isinstance(answer, Mapping) for pair in answer.items()]
        found = {str(name): as_number(x) for name, x in pairs if x is not metrics.get(name)}
        noted = renamed({name: x for name, x in found.items() if x is not None}, metrics, "callback")
        for name in (name for name, number in found.items() if number is None):
            warnings.warn(f"A callback's {name!r} isn't logged, since it isn't one number.", stacklevel=6)
        loop.noted |= noted
        plain = [answer.numpy() if tf.is_tensor(answer) else answer for answer in answers]
        return not any(answer is False or answer is np.False_ for answer in plain), noted

    def _evaluate(self) -> None:
        """Every evaluation has the same episodes, so that scores compare, and leaves no trace on the agent."""
        plan, counts = self._plan, self._loop.metrics()
        seed = derive(self._agent.config.seed or 0, "periodic evaluation")
        rollout = Rollout(self._agent.policy, plan.eval_env, plan.eval_episodes, seed, MAX_EPISODE_STEPS)
        with rollout.seeded_policy():
            for _ in rollout.steps(scored=False):
                pass
        returns = [episode.total for episode in rollout.finished]
        row = {name: counts[name] for name in ("env_steps", "gradient_steps")}
        row |= {"mean_return": math.fsum(returns) / len(returns), "std_return": float(np.std(returns))}
        self._loop.history.evaluation_rows.append(row)
        if self._folder is not None:
            self._folder.keep_if_best(row)

    def _require_agreement(self) -> None:
        """Workers that differ in these would wait for each other for good."""
        everyone = self.workers.poll(self._loop.agreed())
        for name in everyone[0]:
            if any(found.get(name) != everyone[0][name] for found in everyone):
                raise ValueError(f"Workers must agree on {name}, but have {[found.get(name) for found in everyone]}.")
