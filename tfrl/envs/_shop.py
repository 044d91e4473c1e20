"""A simulated shop with known click rates.

It imports only NumPy and pandas, so that a benchmark's peers can run this file without TensorFlow.
"""

import numbers
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# Each department's categories, with their typical prices.
_DEPARTMENTS = {
    "clothes": {"shirts": 25, "jeans": 50, "coats": 120, "shoes": 70},
    "electronics": {"headphones": 60, "cameras": 400, "keyboards": 45, "speakers": 90},
    "home": {"cookware": 40, "bedding": 55, "lamps": 35, "tools": 30},
    "outdoors": {"tents": 160, "bicycles": 450, "backpacks": 65, "plants": 15},
    "leisure": {"novels": 12, "puzzles": 18, "toys": 22, "records": 28},
    "groceries": {"coffee": 11, "tea": 7, "chocolate": 5, "spices": 6},
}
_CATEGORIES = np.array([name for names in _DEPARTMENTS.values() for name in names])
_TYPICAL_PRICES = np.array([price for names in _DEPARTMENTS.values() for price in names.values()])
_DEPARTMENT_OF = np.repeat(np.arange(len(_DEPARTMENTS)), [len(names) for names in _DEPARTMENTS.values()])
_BRANDS = np.array(
    [
        first + second
        for first in ("Alder", "Birch", "Cedar", "Elm", "Fern", "Hazel", "Maple", "Oak", "Rowan", "Willow")
        for second in ("brook", "dale", "field", "gate", "hill", "mark", "stone", "wood", "works")
    ]
)
_COUNTRIES = {"US": 26, "Germany": 15, "UK": 13, "Japan": 11, "France": 10, "Brazil": 9, "India": 9, "Canada": 7}
_DEVICES = np.array(["phone", "desktop", "tablet"])
# Each segment's share of the users, mean age, sensitivity to price, and probability of each device.
_SEGMENTS = {
    "students": (0.2, 23, 1.1, (0.85, 0.12, 0.03)),
    "professionals": (0.3, 34, -0.2, (0.5, 0.45, 0.05)),
    "parents": (0.3, 43, 0.6, (0.65, 0.2, 0.15)),
    "retirees": (0.2, 68, 0.3, (0.25, 0.4, 0.35)),
}
_BASE_LOGIT = -3.9
_DAILY_TURNOVER = 0.04


class Shop:
    """A simulated shop for recommendation bandits: a changing catalogue, returning users, rare clicks and pages.

    A click depends on the item's own appeal, its brand, its category's popularity in the user's country, and its
    price beside others of its category. Each user is of a hidden segment, such as students, which shows in age and
    device and has its own tastes and sensitivity to price. Each also has a favourite department, which only the
    user's id can tell. A few users make many of the visits.

    Args:
        seed: Makes the shop repeatable. Its items and visits don't depend on what is shown.
        items: How many items are on sale at a time.
        users: How many different users may visit.
        candidates: How many random items are on offer in a visit. With None, all that are on sale.
        position_effects: The probability that each slot of a page is looked at, from the top.

    Attributes:
        position_effects: As given, `[slots]`. A page may have at most that many items.

    Example:
        >>> shop = tfrl.envs.Shop(seed=0)
        >>> added, retired = shop.next_day()
        >>> visits = shop.visits(500)
        >>> clicks = shop.show(visits, [offered[:3] for offered in visits["candidates"]])
        >>> clicks.shape
        (500, 3)
    """

    def __init__(
        self,
        seed: int | None = None,
        *,
        items: int = 2_000,
        users: int = 50_000,
        candidates: int | None = 100,
        position_effects: Sequence[float] = (1.0, 0.7, 0.5, 0.35, 0.25),
    ) -> None:
        self._size, users = _integer("items", items), _integer("users", users)
        self._candidates = None if candidates is None else _integer("candidates", candidates)
        if self._candidates and self._candidates > self._size:
            raise ValueError(f"candidates must be None or at most items, which is {items}, but is {candidates}.")
        self.position_effects = _position_effects(position_effects)
        seeds = np.random.SeedSequence(None if seed is None else _integer("seed", seed, least=0)).spawn(4)
        rng, self._item_rng, self._visit_rng, self._click_rng = map(np.random.default_rng, seeds)

        shares, ages, sensitivities, devices = map(np.array, zip(*_SEGMENTS.values(), strict=True))
        country_shares = np.array(list(_COUNTRIES.values())) / sum(_COUNTRIES.values())
        self._segment = rng.choice(len(_SEGMENTS), users, p=shares)
        self._country = rng.choice(len(_COUNTRIES), users, p=country_shares)
        self._favourite = rng.integers(len(_DEPARTMENTS), size=users)
        self._sensitivity = rng.normal(sensitivities[self._segment], 0.2)
        device = (rng.random((users, 1)) > devices.cumsum(axis=1)[self._segment, :-1]).sum(axis=1)
        self._user_names = pd.Index([f"user{i}" for i in range(users)], dtype=object)
        self._users = pd.DataFrame(
            {
                "user": self._user_names.tolist(),
                "country": np.array(list(_COUNTRIES))[self._country],
                "device": _DEVICES[device],
                "age": rng.normal(ages[self._segment], 6).round().clip(18, 90).astype(int),
            }
        )
        self._cumulative_activity = rng.lognormal(sigma=2.0, size=users).cumsum()

        self._brand_appeal = rng.normal(0, 0.35, len(_BRANDS))
        self._segment_taste = rng.normal(0, 0.45, (len(_SEGMENTS), len(_CATEGORIES)))
        self._country_taste = rng.normal(0, 0.45, (len(_COUNTRIES), len(_CATEGORIES)))

        # Of every item that was ever on sale. The markup is the log of its price over its category's typical one.
        self._item_names = pd.Index([], dtype=object)
        self._category, self._appeal, self._markup = np.zeros(0, int), np.zeros(0), np.zeros(0)
        self._on_sale = np.zeros(0, int)
        self._missed = self._missed_by_uniform = 0.0

    def next_day(self) -> tuple[pd.DataFrame, list[str]]:
        """Starts a day. The first stocks the whole catalogue, and each later one replaces 4% of it, rounded up.

        Returns:
            The new items' `category`, `brand` and `price`, indexed by name, and the names of the retired items.
        """
        rng, known = self._item_rng, len(self._item_names)
        count = int(np.ceil(_DAILY_TURNOVER * self._size)) if known else self._size
        retired, kept = np.split(rng.permutation(self._on_sale), [count])
        category, brand = rng.integers(len(_CATEGORIES), size=count), rng.integers(len(_BRANDS), size=count)
        price = np.ceil(_TYPICAL_PRICES[category] * rng.lognormal(sigma=0.45, size=count)) - 0.01
        names = [f"item{i}" for i in range(known, known + count)]

        self._item_names = pd.Index([*self._item_names, *names], dtype=object)
        self._category = np.append(self._category, category)
        self._appeal = np.append(self._appeal, rng.normal(self._brand_appeal[brand], 0.35))
        self._markup = np.append(self._markup, np.log(price / _TYPICAL_PRICES[category]))
        self._on_sale = np.append(kept, np.arange(known, known + count))
        columns = {"category": _CATEGORIES[category], "brand": _BRANDS[brand], "price": price.round(2)}
        return pd.DataFrame(columns, index=pd.Index(names, name="item")), self._item_names[retired].tolist()

    def visits(self, count: int) -> pd.DataFrame:
        """Draws visits.

        Args:
            count: How many.

        Returns:
            A row for each, with `user`, `country`, `device`, `age` and, unless the shop has `candidates=None`,
            `candidates`: a list of the names on offer.
        """
        count, rng = _integer("count", count), self._visit_rng
        self._require_open()
        users = self._cumulative_activity.searchsorted(rng.random(count) * self._cumulative_activity[-1])
        visits = self._users.iloc[users].reset_index(drop=True)
        if self._candidates:
            offered = np.array([rng.choice(self._on_sale, self._candidates, replace=False) for _ in range(count)])
            visits["candidates"] = self._item_names.to_numpy()[offered].tolist()
        return visits

    def rates(self, visits: pd.DataFrame, items: ArrayLike) -> np.ndarray:
        """The true probability of a click on items that are looked at. They need not be on offer.

        Args:
            visits: B rows from `visits`.
            items: Names, `[B]` or `[B, n]`.

        Returns:
            Probabilities, shaped like `items`.
        """
        users = self._users_of(visits)
        return self._rates(users, self._items_of(items, len(users))).reshape(np.shape(items))

    def show(self, visits: pd.DataFrame, items: ArrayLike) -> np.ndarray:
        """Shows each visit an item or a page, and adds to `regret`. A call that is refused changes nothing.

        Slots are clicked independently, each with its item's rate times its position effect.

        Args:
            visits: B rows from `visits`.
            items: Names that are on offer, `[B]`, or `[B, k]` for pages of k different items.

        Returns:
            Clicks as 0.0 or 1.0, shaped like `items`.
        """
        users = self._users_of(visits)
        shown = self._items_of(items, len(users))  # [B, k]
        slots = shown.shape[1]
        if slots > len(self.position_effects):
            raise ValueError(
                f"A page has at most {len(self.position_effects)} slots, but items has {slots}. "
                "For longer pages, give the shop more position_effects."
            )
        if self._candidates:
            offered = self._items_of(_column(visits, "candidates").tolist(), len(users), "candidates")
            absent = (shown[:, :, None] != offered[:, None]).all(axis=2)
        else:
            offered, absent = self._on_sale[None], ~np.isin(shown, self._on_sale)
        self._refuse(shown, absent, "is not on offer in", "Show only a visit's candidates, or items on sale.")
        ordered = np.sort(shown, axis=1)
        self._refuse(ordered, ordered[:, 1:] == ordered[:, :-1], "is twice on the page of", "Show different items.")

        effects = self.position_effects[:slots]
        probabilities, possible = self._rates(users, shown) * effects, self._rates(users, offered)
        best = np.sum(np.sort(possible, axis=1)[:, -slots:] * np.sort(effects))
        self._missed += best - probabilities.sum()
        self._missed_by_uniform += best - possible.mean(axis=1).sum() * effects.sum()
        return self._click_rng.binomial(1, probabilities).astype(float).reshape(np.shape(items))

    @property
    def regret(self) -> float:
        """The expected clicks missed so far, where the best choices have 0 and uniform ones 100. It starts as NaN."""
        return float(100 * self._missed / self._missed_by_uniform) if self._missed_by_uniform else float("nan")

    def _rates(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """`[B, n]`, from the numbers of users `[B]` and of items `[B, n]` or `[1, n]`."""
        users, category = users[:, None], self._category[items]
        logits = (
            _BASE_LOGIT
            + self._appeal[items]
            + self._segment_taste[self._segment[users], category]
            + self._country_taste[self._country[users], category]
            + 0.8 * (self._favourite[users] == _DEPARTMENT_OF[category])
            - self._sensitivity[users] * self._markup[items]
        )
        return 1 / (1 + np.exp(-logits))

    def _users_of(self, visits: pd.DataFrame) -> np.ndarray:
        self._require_open()
        return _look_up(self._user_names, _column(visits, "user").to_numpy(object), "users")

    def _items_of(self, items: ArrayLike, rows: int, argument: str = "items") -> np.ndarray:
        names = np.asarray(items, dtype=object)
        if names.ndim not in (1, 2) or len(names) != rows or not names.size:
            raise ValueError(
                f"{argument} must have a name or a list of names for each visit, [{rows}] or [{rows}, n], "
                f"but has shape {list(names.shape)}."
            )
        if not isinstance(names.flat[0], str) and np.ndim(names.flat[0]):
            raise ValueError(f"{argument} must be names, or lists of names that all have one length, such as [B, n].")
        return _look_up(self._item_names, names, "items").reshape(rows, -1)

    def _refuse(self, items: np.ndarray, wrong: np.ndarray, problem: str, advice: str) -> None:
        if wrong.any():
            row, slot = np.argwhere(wrong)[0]
            raise ValueError(f"{self._item_names[items[row, slot]]!r} {problem} visit {row}. {advice} None was shown.")

    def _require_open(self) -> None:
        if not len(self._on_sale):
            raise ValueError("The shop has no items yet. Call next_day() first.")


def _integer(name: str, value: int, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, but is {value!r}.")
    return int(value)


def _position_effects(given: Sequence[float]) -> np.ndarray:
    try:
        effects = np.array(given, dtype=float)
    except (TypeError, ValueError):
        effects = np.zeros(0)
    if effects.ndim != 1 or not effects.size or not np.all((effects > 0) & (effects <= 1)):
        raise ValueError(f"position_effects must have a number above 0 and at most 1 for each slot, but is {given!r}.")
    return effects


def _column(visits: pd.DataFrame, name: str) -> pd.Series:
    if not isinstance(visits, pd.DataFrame) or name not in visits:
        came = f"has {list(visits)}" if isinstance(visits, pd.DataFrame) else f"is a {type(visits).__name__}"
        raise ValueError(f"visits must be a DataFrame with the column {name!r}, as from visits(), but {came}.")
    return visits[name]


def _look_up(known: pd.Index, names: np.ndarray, kind: str) -> np.ndarray:
    found = known.get_indexer(pd.Index(names.ravel(), dtype=object))
    if (found < 0).any():
        raise ValueError(f"{names.flat[found.argmin()]!r} is not one of the shop's {kind}, such as {known[0]!r}.")
    return found
