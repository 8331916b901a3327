"""The baseline for sets: a blocked NumPy scan, whose every distance comes from one matrix product."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_BLOCK_POINTS = 2048  # so that a block's table stays in the cache


class SetScan:
    """Under `l2`, or for unit vectors `cosine` or `dot`; in float32."""

    def __init__(self, sets: Sequence[np.ndarray], metric: str) -> None:
        self.metric, self.sizes = metric, np.array([len(points) for points in sets])
        starts = np.cumsum([0, *self.sizes])
        edges = np.unique([*np.searchsorted(starts, np.arange(0, starts[-1], _BLOCK_POINTS)), len(sets)])
        self.blocks = []
        for first, last in pairwise(edges):
            points = np.concatenate(sets[first:last])
            if metric == "l2":  # with these columns the product is the squared distance itself
                points = np.column_stack([points, (points**2).sum(axis=1), np.ones(len(points), np.float32)])
            self.blocks.append((first, last, points, starts[first:last] - starts[first]))

    def _distances(self, least: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(least, 0)) if self.metric == "l2" else least + (self.metric == "cosine")

    def nearest(self, query: np.ndarray, set_distance: str, k: int) -> np.ndarray:
        """The k least distances, rising."""
        asked, found = -query, np.empty(len(self.sizes))
        if self.metric == "l2":
            asked = np.column_stack([2 * asked, np.ones(len(query), np.float32), (query**2).sum(axis=1)])
        room = np.empty(len(query) * max(len(block[2]) for block in self.blocks), np.float32)
        for first, last, points, starts in self.blocks:
            table = np.matmul(asked, points.T, out=room[: len(query) * len(points)].reshape(len(query), -1))
            there = self._distances(np.minimum.reduceat(table, starts, axis=1))
            if set_distance == "maxsim":
                found[first:last] = there.sum(axis=0)
                continue
            back = self._distances(table.min(axis=0))
            if set_distance == "hausdorff":
                found[first:last] = np.maximum(there.max(axis=0), np.maximum.reduceat(back, starts))
            else:
                means = there.mean(axis=0), np.add.reduceat(back, starts) / self.sizes[first:last]
                found[first:last] = np.add(*means) if set_distance == "chamfer" else np.maximum(*means)
        return np.sort(np.partition(found, k - 1)[:k])
