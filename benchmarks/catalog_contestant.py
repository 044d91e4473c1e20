"""One library's run on a large catalogue, in a process of its own. catalog.py starts it.

Usage: catalog_contestant.py PACKAGE WORK_AS_JSON. A timed job prints a result for each line of input, and the
others print one. Results are JSON.
"""

import importlib.metadata
import json
import random
import runpy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pandas as pd

Work = dict[str, Any]

DAYS, VISITS_A_DAY, SHOP_BATCH = 10, 10_000, 500
TAG_ROUNDS, TAG_BATCH = 30_000, 50


class Tfrl:
    """`CatalogBandit` with default options. `contexts` is a sample, for its columns."""

    def __init__(self, contexts: pd.DataFrame, items: pd.DataFrame, work: Work) -> None:
        import tensorflow as tf

        import tfrl

        spec = {
            name: tf.TensorSpec(()) if is_number(column) else tfrl.specs.IdSpec(many=is_list(column))
            for name, column in contexts.items()
        }
        candidates = "candidates" if "candidates" in spec else None
        self.bandit = tfrl.bandits.CatalogBandit(spec, items, candidates=candidates, seed=work["seed"])

    def restock(self, added: pd.DataFrame, retired: Sequence[str]) -> None:
        self.bandit.add_arms(added)
        self.bandit.remove_arms(retired)

    def choose(self, contexts: pd.DataFrame, slots: int = 1) -> np.ndarray:
        return (self.bandit.choose(contexts) if slots == 1 else self.bandit.rank(contexts, slots)).action

    def update(self, contexts: pd.DataFrame, actions: np.ndarray, rewards: np.ndarray) -> None:
        self.bandit.update(contexts, actions, rewards)

    def server(self, folder: str) -> Callable[[dict[str, Any]], Any]:
        import tensorflow as tf

        import tfrl

        tfrl.export(self.bandit.policy, Path(folder, "export"))
        self.loaded = tf.saved_model.load(str(Path(folder, "export")))  # A signature doesn't keep its variables alive.
        serve = self.loaded.signatures["serving_default"]
        specs = serve.structured_input_signature[1]

        def decide(visit: dict[str, Any]) -> Any:
            inputs = {name: tf.constant([visit[name]], spec.dtype) for name, spec in specs.items()}
            return serve(**inputs)["action"].numpy()

        return decide


class Vowpal:
    """Vowpal Wabbit, with the context in the namespace `u` and an item's name and features in `a`.

    Numbers are standardised by `contexts` and `items`. A page is drawn slot by slot from the items that are left,
    and each slot is an example of its own, with its position as a feature. `work["feed"]` is one of:

    - "text": every line is parsed in every call, as in Vowpal Wabbit's tutorials.
    - "parsed": an item is parsed once. The results are those of "text".
    - "chosen": also, `learn` is given only the chosen item. That spares scoring the others again, but an example
      weighs more, so the same flags learn differently.
    """

    def __init__(self, contexts: pd.DataFrame, items: pd.DataFrame, work: Work) -> None:
        import vowpalwabbit

        flags = f"--cb_explore_adf -q ua -b 22 {work['flags']} --quiet --random_seed {work['seed']}"
        self.workspace, self.feed = vowpalwabbit.Workspace(flags), work["feed"]
        self.random = random.Random(work["seed"])
        self.scales = {
            name: (column.mean(), column.std())
            for name, column in [*contexts.items(), *items.items()]
            if is_number(column)
        }
        self.lines: dict[str, str] = {}
        self.examples: dict[str, Any] = {}
        self.pending: list[tuple[str, list[str], int, float]] = []  # Shared line, items, choice, probability.
        self.unfinished: list[Any] = []
        self.restock(items, [])

    def restock(self, added: pd.DataFrame, retired: Sequence[str]) -> None:
        for name, *values in added.itertuples():
            self.lines[name] = f"|a item={name} {self.features(dict(zip(added, values, strict=True)))}"
            self.examples[name] = self.workspace.parse([self.lines[name]])[0]
        for name in retired:
            del self.lines[name], self.examples[name]
        self.names, self.all_examples = list(self.examples), list(self.examples.values())

    def choose(self, contexts: pd.DataFrame, slots: int = 1) -> np.ndarray:
        self.pending = []
        for context in contexts.to_dict("records"):
            names, features = context.pop("candidates", self.names), self.features(context)
            for slot in range(slots):
                shared = f"shared |u {features}" + f" |p slot={slot}" * (slots > 1)
                choice, probability = self.draw(shared, names)
                self.pending.append((shared, names, choice, probability))
                if slot + 1 < slots:
                    names = names[:choice] + names[choice + 1 :]
        actions = np.array([names[choice] for _, names, choice, _ in self.pending])
        return actions if slots == 1 else actions.reshape(-1, slots)

    def update(self, contexts: pd.DataFrame, actions: np.ndarray, rewards: np.ndarray) -> None:
        for (shared, names, choice, probability), reward in zip(self.pending, rewards.ravel().tolist(), strict=True):
            labelled = f"0:{-reward}:{probability:.6g} {self.lines[names[choice]]}"
            if self.feed == "chosen":
                self.workspace.learn([shared, labelled])
            elif self.feed == "text":
                lines = [self.lines[name] for name in names]
                self.workspace.learn([shared, *lines[:choice], labelled, *lines[choice + 1 :]])
            else:
                new, examples = self.workspace.parse([shared, labelled]), self.parsed(names)
                self.workspace.learn([new[0], *examples[:choice], new[1], *examples[choice + 1 :]])
                self.unfinished += new

    def server(self, folder: str) -> Callable[[dict[str, Any]], Any]:
        return lambda visit: self.draw(f"shared |u {self.features(visit)}", self.names)

    def draw(self, shared: str, names: list[str]) -> tuple[int, float]:
        if self.feed == "text":
            probabilities = self.workspace.predict([shared, *(self.lines[name] for name in names)])
        else:
            new = self.workspace.parse([shared])
            probabilities = self.workspace.predict(new + self.parsed(names))
            # Finishing only some of an example's lines crashes after `learn`, so those wait for a `predict`.
            self.unfinished += new
            while self.unfinished:
                self.workspace.finish_example([self.unfinished.pop()])
        choice = self.random.choices(range(len(names)), probabilities)[0]
        return choice, probabilities[choice]

    def parsed(self, names: list[str]) -> list[Any]:
        return self.all_examples if names is self.names else [self.examples[name] for name in names]

    def features(self, row: dict[str, Any]) -> str:
        words = []
        for name, value in row.items():
            if name in self.scales:
                mean, deviation = self.scales[name]
                words.append(f"{name}:{(value - mean) / deviation:.4g}")
            else:
                words += value if isinstance(value, list) else [f"{name}={value}"]
        return " ".join(words)


def is_number(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column)


def is_list(column: pd.Series) -> bool:
    return isinstance(column.iloc[0], list)


def open_shop(contestant: Any, work: Work, **options: Any) -> tuple[Any, Any]:
    """The simulator on its first day, and a player for it. The file is run by path, so the peer needs no tfrl."""
    simulator = runpy.run_path(work["shop"])["Shop"]
    shop, twin = simulator(work["seed"], **options), simulator(work["seed"], **options)
    twin.next_day()  # The sample comes from a twin, so that it uses none of the shop's random numbers.
    return shop, contestant(twin.visits(SHOP_BATCH), shop.next_day()[0], work)


def play(shop: Any, player: Any, count: int, slots: int = 1) -> float:
    """Decides and learns from one batch of visits. Returns the seconds that the player took."""
    visits = shop.visits(count)
    start = time.perf_counter()
    items = player.choose(visits, slots)
    chosen = time.perf_counter()
    clicks = shop.show(visits, items)
    shown = time.perf_counter()
    player.update(visits, items, clicks)
    return chosen - start + time.perf_counter() - shown


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def regret(contestant: Any, work: Work) -> dict[str, Any]:
    shop, player = open_shop(contestant, work)
    spent = 0.0
    for day in range(DAYS):
        if day:
            player.restock(*shop.next_day())
        spent += sum(play(shop, player, SHOP_BATCH, work["slots"]) for _ in range(VISITS_A_DAY // SHOP_BATCH))
    return {"score": float(shop.regret), "seconds": spent}


def tags(contestant: Any, work: Work) -> dict[str, Any]:
    """Each round shows a random row's words, and one of that row's tags pays 1."""
    table = pd.read_csv(work["table"], dtype=str, keep_default_na=False).map(str.split)
    contexts, right = table[["words"]], [set(row) for row in table["tags"]]
    player = contestant(contexts, pd.DataFrame(index=sorted(set().union(*right))), work)
    total, start = 0.0, time.perf_counter()
    for rows in np.random.default_rng(work["seed"]).integers(len(table), size=(TAG_ROUNDS // TAG_BATCH, TAG_BATCH)):
        batch = contexts.iloc[rows]
        chosen = player.choose(batch)
        rewards = np.array([tag in right[row] for row, tag in zip(rows, chosen, strict=True)], float)
        player.update(batch, chosen, rewards)
        total += rewards.sum()
    return {"score": total / TAG_ROUNDS, "seconds": time.perf_counter() - start}


def throughput(contestant: Any, work: Work) -> Iterator[dict[str, Any]]:
    shop, player = open_shop(contestant, work)
    while True:
        spent = [play(shop, player, SHOP_BATCH) for _ in range(work["batches"])]
        yield {"per_second": SHOP_BATCH * len(spent) / sum(spent), "first_call": spent[0]}


def latency(contestant: Any, work: Work) -> Iterator[dict[str, Any]]:
    shop, player = open_shop(contestant, work, items=10_000, candidates=None)
    play(shop, player, 20)
    with tempfile.TemporaryDirectory() as folder:
        decide = player.server(folder)
        while True:
            spent = [seconds(decide, visit) for visit in shop.visits(work["decisions"]).to_dict("records")]
            yield {"per_second": len(spent) / sum(spent), "first_call": spent[0]}


def scale(contestant: Any, work: Work) -> dict[str, Any]:
    """One batch of visits is used again and again with new users, so that the simulator adds little memory."""
    shop = runpy.run_path(work["shop"])["Shop"](work["seed"], items=work["items"], users=1000)
    items, rng = shop.next_day()[0], np.random.default_rng(work["seed"])
    visits, names = shop.visits(1000), items.index.to_numpy()
    player, start = contestant(visits, items, work), time.perf_counter()
    for first in range(0, work["users"], len(visits)):
        visits["user"] = [f"user{i}" for i in range(first, first + len(visits))]
        visits["candidates"] = names[
            (rng.integers(len(names), size=(len(visits), 1)) + range(100)) % len(names)
        ].tolist()
        player.update(visits, player.choose(visits), (rng.random(len(visits)) < 0.05).astype(float))
    result = {"seconds": time.perf_counter() - start, "decisions": []}

    def decide(rows: int, count: int) -> float:
        """The seconds for each decision. Each call has other candidates, and the first compiles."""
        offers = ([rng.choice(names, count, replace=False).tolist() for _ in range(rows)] for _ in range(8))
        spent = [seconds(player.choose, visits[:rows].assign(candidates=offer)) for offer in offers]
        return statistics.median(spent[1:]) / rows

    for count in work["candidates"]:
        result["decisions"].append([count, decide(1, count), decide(100, count)])
    return result | {"megabytes": harness.peak_megabytes()}


CONTESTANTS = {"tfrl": Tfrl, "vowpalwabbit": Vowpal}
JOBS = {job.__name__: job for job in (regret, tags, throughput, latency, scale)}

if __name__ == "__main__":
    package, work = sys.argv[1], json.loads(sys.argv[2])
    outcome, version = JOBS[work["job"]](CONTESTANTS[package], work), {"version": importlib.metadata.version(package)}
    if isinstance(outcome, dict):
        print(json.dumps(outcome | version))
    else:
        harness.take_turns(result | version for result in outcome)
