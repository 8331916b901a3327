"""The exact indexes against scikit-learn, SciPy, rapidfuzz and faiss, and what a write costs them."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import faiss
import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from scipy.spatial import cKDTree
from sklearn.neighbors import BallTree

from benchmarks.harness import K, Table, against, answered_by, dataset, loaded, seconds
from nearkit.indexes.trees import CoverTree, Pivots

TREES = ["cover_tree", "gnat", "vp_tree", "m_tree", "pivots"]
COLUMNS = ["index", "queries a second", "build, CPU s", "distances, % of items", "answered by"]
EARTH_RADIUS = 6_371_008.8


class Measured(NamedTuple):
    rate: float
    answered: bool  # by the index itself, for every query


def each_index(
    table: Table, base: Any, queries: Any, true: np.ndarray, singly: bool = False, **settings: Any
) -> dict[str, Measured]:
    """A row for each index. Their first distances must be the peer's, `true`."""
    measured = {}
    with loaded(base, index="flat", **settings) as (collection, build, _):

        def search(asked: Any) -> object:
            return [collection.search(q, K) for q in asked] if singly else collection.search_batch(asked, K)

        for index in ["flat", *TREES]:
            if index != "flat":
                start = time.process_time()
                collection.patch(index=index)
                collection.wait()
                build = time.process_time() - start
            asked = queries[:500] if index in ("flat", "pivots") else queries  # these read every item
            found = collection.search_batch(queries[: len(true)], K).distances
            np.testing.assert_allclose(np.array(list(found)), true, rtol=1e-4, atol=1e-5)
            rate = len(asked) / seconds(functools.partial(search, asked))
            plans, distances = answered_by(collection, asked[:200])
            table.add(
                index, rate, None if index == "flat" else build, 100 * distances / len(base), ", ".join(plans)
            )
            measured[index] = Measured(rate, list(plans) == [index])
    return measured


def own_rate(measured: dict[str, Measured], *indexes: str) -> float:
    """The best rate of those that answered by themselves."""
    return max(measured[index].rate * measured[index].answered for index in indexes)


def peer(
    table: Table, name: str, build: Callable[[], Any], search: Callable[[Any], Any]
) -> tuple[float, Any]:
    """Add a peer's row, and return its rate and its distances, a row per query."""
    start = time.process_time()
    built = build()
    build_seconds, found = time.process_time() - start, []
    rate = 1 / seconds(lambda: found.append(search(built))) * len(found[0])
    table.add(name, rate, None if built is None else build_seconds, None, None)
    return rate, np.array(found[0])


def unit_vectors(radians: np.ndarray) -> np.ndarray:
    latitude, longitude = radians.T
    ring = np.cos(latitude)
    return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])


def cities(targets: Table, quick: bool) -> Table:
    data = dataset("cities")
    base, queries = data["base"][: 20_000 if quick else None], data["queries"][:10_000]
    table = Table(f"cities: {len(base):,} places, haversine, in batches", COLUMNS)
    places, asked = np.radians(base, dtype=float), np.radians(queries, dtype=float)
    units, asked_units = unit_vectors(places), unit_vectors(asked)
    ball, angles = peer(
        table,
        "scikit-learn BallTree",
        lambda: BallTree(places, metric="haversine"),
        lambda tree: tree.query(asked[:1000], K)[0],
    )
    kd, _ = peer(table, "SciPy cKDTree", lambda: cKDTree(units), lambda tree: tree.query(asked_units, K)[0])
    measured = each_index(table, base, queries, angles[:200] * EARTH_RADIUS, metric="haversine")
    for index in ("cover_tree", "gnat"):
        targets.add(f"cities: {index} ÷ BallTree", against(own_rate(measured, index) / ball, least=15))
    targets.add("cities: the best index ÷ cKDTree", against(own_rate(measured, *measured) / kd, least=0.5))
    return table


def words(targets: Table, quick: bool) -> Table:
    data = dataset("words")
    base, queries = data["base"][: 100_000 if quick else None], data["queries"][: 50 if quick else 300]
    table = Table(f"words: {len(base):,} strings, levenshtein, in batches", COLUMNS)

    def extract(word: str) -> list[int]:
        return [hit[1] for hit in process.extract(word, base, scorer=Levenshtein.distance, limit=K)]

    fuzz, true = peer(
        table, "rapidfuzz", lambda: None, lambda _: [extract(word) for word in queries[: len(queries) // 6]]
    )
    measured = each_index(table, base, queries, true, metric="levenshtein")
    for index in ("cover_tree", "gnat"):
        targets.add(f"words: {index} ÷ rapidfuzz", against(own_rate(measured, index) / fuzz, least=1))
    targets.add("words: the best index ÷ rapidfuzz", against(own_rate(measured, *measured) / fuzz, least=10))
    return table


def glosses(targets: Table, quick: bool) -> Table:
    data = dataset("glosses")
    base, queries = data["base"][: 10_000 if quick else None].copy(), data["queries"][:200].copy()
    table = Table(f"glosses: {len(base):,} × {base.shape[1]}, cosine, one query at a time", COLUMNS)
    faiss.omp_set_num_threads(1)
    faiss.normalize_L2(base)
    faiss.normalize_L2(queries)

    def build() -> Any:
        index = faiss.IndexFlatIP(base.shape[1])
        index.add(base)
        return index

    scan, true = peer(
        table,
        "faiss IndexFlat",
        build,
        lambda index: [1 - index.search(q[None], K)[0][0] for q in queries[:100]],
    )
    measured = each_index(table, base, queries, true, singly=True, metric="cosine", dim=base.shape[1])
    flat, slowest = measured["flat"].rate, min(measured[index].rate for index in TREES)
    targets.add("glosses: flat ÷ faiss", against(flat / scan, least=3))
    targets.add("glosses: the slowest tree ÷ flat", against(slowest / flat, least=0.8))
    return table


def write_costs(places: np.ndarray, index: str) -> tuple[float, float]:
    """CPU µs per item to insert, then delete, a fifth of the places, 100 at a time, upkeep included.

    That many deletes bring on a compaction, so its cost is counted too.
    """
    held = len(places) * 4 // 5
    with loaded(places[:held], metric="haversine", index=index) as (collection, _, _):
        costs, parts = [], np.array_split(np.arange(held, len(places)), (len(places) - held) // 100)
        for write in (
            lambda ids: collection.upsert(ids, places[ids]),
            lambda ids: collection.delete(ids - held),
        ):
            start = time.process_time()
            for ids in parts:
                write(ids)
                collection.search(places[0], 1)  # or else indexing would wait, to be done in bulk
            collection.wait()
            costs.append(1e6 * (time.process_time() - start) / (len(places) - held))
    return costs[0], costs[1]


def writes(quick: bool) -> Table:
    places = dataset("cities")["base"][: 20_000 if quick else None]
    columns = [f"{write}: {what}" for write in ("insert", "delete") for what in ("a tenth", "all", "ratio")]
    table = Table(f"cities: CPU µs per written item, at up to {len(places):,} places", ["index", *columns])
    for index in TREES:
        costs = zip(write_costs(places[: len(places) // 10], index), write_costs(places, index), strict=True)
        table.add(
            index, *(cell for few, many in costs for cell in (few, many, against(many / few, most=2.5)))
        )
    return table


def run(quick: bool) -> list[Table]:
    for kind in (CoverTree, Pivots):  # so that no build is charged for compiling
        kind.Kind.compile()
    targets = Table("Exact search: one thread, k = 10", ["ratio of rates", "measured (target)"])
    return [targets, cities(targets, quick), words(targets, quick), glosses(targets, quick), writes(quick)]
