"""Recall against rate on the vector datasets: the true answers, and sweeps over a search's effort."""

from collections.abc import Callable
from typing import Any, NamedTuple

import faiss
import numpy as np

from benchmarks import make_datasets
from benchmarks.harness import K, dataset, seconds

METRICS = {"fashion": "l2", "glosses": "cosine", "sift": "l2"}  # glosses are unit vectors: l2 ranks alike


class Vectors(NamedTuple):
    name: str
    base: np.ndarray
    queries: np.ndarray

    @staticmethod
    def of(name: str, items: int | None = None, queries: int | None = None) -> "Vectors":
        data = dataset(name)
        return Vectors(name, data["base"][:items], data["queries"][:queries])

    @property
    def settings(self) -> dict[str, Any]:
        return {"metric": METRICS[self.name], "dim": self.base.shape[1]}

    def truth(self, k: int = K) -> np.ndarray:
        """The ids of each query's nearest, by faiss's brute force. Kept beside the datasets."""
        path = make_datasets.OUT / f"{self.name}-truth-{len(self.base)}-{len(self.queries)}-{k}.npy"
        if not path.exists():
            np.save(path, faiss.knn(self.queries, self.base, k)[1])
        return np.load(path)


def share_found(found: Any, true: np.ndarray) -> float:
    """Recall by id, for every library alike: a tie at the last place can count as a miss."""
    found = np.asarray(found, np.int64)
    rows = np.arange(len(true))[:, None] << 32
    return float(np.isin(true + rows, found + rows).mean())


class Point(NamedTuple):
    effort: int
    recall: float
    rate: float


def sweep(
    search: Callable[[int], Any],
    true: np.ndarray,
    first: int,
    until: float,
    rounds: int = 3,
    slowest: float = 0,
) -> list[Point]:
    """Raise the effort by steps until the recall is reached. `search` returns each query's ids."""
    points, effort = [], first
    while effort < 5000 and (not points or (points[-1].recall < until and points[-1].rate > slowest)):
        results: list[Any] = []
        best = seconds(lambda: results.append(search(effort)), rounds, budget=1.0)  # noqa: B023
        points.append(Point(effort, share_found(results[0], true), len(true) / best))
        effort = round(effort * 1.35 + 0.5)
    return points


def rate_at(points: list[Point], recall: float) -> float:
    """Interpolated between steps, in the logarithms of misses and rate; 0 if the recall was not reached."""
    if points[-1].recall < recall:
        return 0.0
    rarity = np.maximum.accumulate([-np.log(1.000001 - point.recall) for point in points])
    return float(np.exp(np.interp(-np.log(1.000001 - recall), rarity, np.log([p.rate for p in points]))))


def own_sweep(
    collection: Any, queries: np.ndarray, true: np.ndarray, until: float, **options: Any
) -> list[Point]:
    k = true.shape[1]
    sample = collection.search_batch(queries[:200], k, effort=max(k, 16), explain=True, **options)
    assert options or all(hits.explain["plan"] == "hnsw" for hits in sample), "the graph did not answer"
    return sweep(
        lambda effort: collection.search_batch(queries, k, effort=effort, **options).ids,
        true, max(2, k // 3), until,
    )  # fmt: skip
