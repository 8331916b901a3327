"""One vector stands for each set.

For long vectors it is their mean. Otherwise it is the set's distances from the anchors, each of which
differs between two sets by at most their Hausdorff distance. For a one-way distance the query is instead the
share of its points at each anchor: the product of the two estimates how far those points are from the item.
`chamfer` under `dot` adds the same for the way back.
"""

import copy
from typing import Any, Self

import numpy as np

from nearkit import limits
from nearkit.indexes.index import Build
from nearkit.indexes.sets.keys import Candidates, Keys, Lookup
from nearkit.indexes.task import Task
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import U8, F32Rows
from nearkit.kernels.memory import with_room, zeros
from nearkit.models.settings import SpaceSettings
from nearkit.spaces.registry import make_space
from nearkit.spaces.sets import SetSpace
from nearkit.spaces.sets.anchors import GROUP, Anchors
from nearkit.spaces.sets.layout import all_points
from nearkit.spaces.sets.outlier_sketch import unit_rows
from nearkit.spaces.sets.pair import COSINE
from nearkit.spaces.sets.probes import form_of
from nearkit.spaces.sketch import Arrays

_BATCH, _SAMPLE = 256, 4096
_GROWTH = 4  # the factor in size that calls for new anchors


class Summaries(Keys):
    def __init__(self, sets: SetSpace) -> None:
        self._sets, self.count, self._fitted_on = sets, 0, 0
        self._anchors: Anchors | None = None
        self._by_product = sets.one_way or sets.signed
        dim = sets.dim if sets.has_long_vectors else GROUP * (1 + (sets.signed and not sets.one_way))
        metric = "dot" if self._by_product else "l2"
        self.space = make_space(SpaceSettings(metric=metric, dim=dim, dtype="float32"))
        self._vectors = zeros((0, dim or 0), np.float32)

    def _summarize(self, values: Blobs, *, asking: bool) -> F32Rows:
        point = self._sets.point
        if self._anchors is None:
            points, starts = all_points(values, point.width)
            rows = points.rows(point.dtype or float)
            sums = np.add.reduceat(unit_rows(rows) if form_of(point) == COSINE else rows, starts[:-1])
            vectors = sums / np.diff(starts)[:, None]
        elif self._by_product and (asking or not self._sets.one_way):
            nearest, members, *_ = self._anchors.profile(values, cells=True)
            shares = members / members.sum(axis=1, keepdims=True)
            vectors = -np.hstack([shares, nearest]) if asking else np.hstack([nearest, shares])
            vectors = vectors[:, : self.space.dim]
        else:
            vectors = self._anchors.profile(values, cells=False).nearest
        return np.clip(vectors, -limits.COORDINATE, limits.COORDINATE).astype(np.float32)

    def extended(self, values: Blobs, build: Build) -> Self:
        grown = copy.copy(self)
        if not self.count and not self._sets.has_long_vectors:
            sample = values.take(np.arange(0, values.length, values.length // _SAMPLE + 1))
            grown._anchors, grown._fitted_on = Anchors.fit(self._sets.point, sample, GROUP), values.length
        grown._vectors, grown.count = with_room(self._vectors, values.length), values.length

        def summarize(first: int, last: int) -> None:
            build.halt.check()
            grown._vectors[first:last] = grown._summarize(values.span(first, last), asking=False)

        build.workers.spans(summarize, self.count, values.length, _BATCH)
        return grown

    def blobs(self, values: Blobs) -> Blobs:
        return Blobs.of_rows(self._vectors[: self.count])

    def spread(self, sets: U8) -> U8:
        return sets

    def find(self, task: Task, queries: Blobs, lookup: Lookup, wanted: int) -> Candidates:
        asked = Blobs.of_rows(self._summarize(queries, asking=True))
        found = lookup(asked, self.blobs(task.values), task.allowed, task.limit, wanted)
        return Candidates(found.slots, found.sizes, found.declined)

    def compacted(self, values: Blobs, kept: np.ndarray) -> tuple[Self, np.ndarray]:
        fewer = copy.copy(self)
        fewer._vectors, fewer.count = zeros((len(kept), self._vectors.shape[1]), np.float32), len(kept)
        np.take(self._vectors, kept, axis=0, out=fewer._vectors)
        return fewer, kept

    def arrays(self) -> Arrays:
        fit = (
            {"anchors": self._anchors.value, "fitted_on": np.array([self._fitted_on])}
            if self._anchors
            else {}
        )
        return {"vectors": self._vectors[: self.count], **fit}

    def restored(self, arrays: Arrays, values: Blobs) -> Self:
        loaded = copy.copy(self)
        loaded._vectors, loaded.count = arrays["vectors"], len(arrays["vectors"])
        if "anchors" in arrays:
            loaded._anchors = Anchors(self._sets.point, arrays["anchors"])
            loaded._fitted_on = int(arrays["fitted_on"][0])
        return loaded

    def info(self) -> dict[str, Any]:
        return {"through": "means" if self._sets.has_long_vectors else "anchors"}

    @property
    def room(self) -> tuple[int, ...]:
        return (self._vectors.ctypes.data,)

    @property
    def outdated(self) -> bool:
        return self._anchors is not None and self.count > _GROWTH * self._fitted_on
