"""Choosing codes from the data: the shortest that keep near neighbors in order."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from nearkit.indexes.graph.coder import Coder, Placement, placed
from nearkit.indexes.graph.web import BYTES, LONGEST_CODE, NIBBLES
from nearkit.indexes.index import Build
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.native import LINE
from nearkit.spaces.codes import CHORD, PRODUCT
from nearkit.spaces.vectors import VectorSpace

_LEAST_DIM = 24  # a shorter vector is no longer than a code
_SAMPLE_ROWS, _SAMPLE_NUMBERS = 4096, 1 << 24
_QUERIES, _NEIGHBORS, _SEARCHED = 64, 48, 250_000
_HITS, _SHORTLIST = 10, 13
_ENOUGH, _USABLE = 0.93, 0.7  # the share of the true hits that the codes' shortlist holds
_SPREADS = {BYTES: 4.0, NIBBLES: 2.7}  # standard deviations from the middle code to the last
_LINES = (1, 2, 3, 4, 6, 8, 12, 16)

_blas = threading.Lock()  # its thread count is one setting for the whole process


class Fit(NamedTuple):
    coder: Coder
    kept: float
    noise: float  # the relative error of a near neighbor's squared distance


def _placement(coding: int, dim: int, values: Blobs, sample: Blobs, dtype: np.dtype) -> Placement:
    rows = values.rows(dtype)
    longest = float(np.sqrt(np.einsum("ij,ij->i", rows, rows).max())) if coding == PRODUCT else 0.0
    size = 1.0 if coding == CHORD else float(np.abs(sample.rows(dtype)).max()) or 1.0
    placement = Placement(coding, longest, np.zeros(dim + 1), 1 / max(size, 1e-300))
    center = placed(placement, sample).mean(axis=0, dtype=np.float64) / placement.scale
    placement = placement._replace(center=center)
    spread = float(placed(placement, sample).std()) or 1.0
    return placement._replace(scale=min(placement.scale / spread, 1e300))


def _principal_axes(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As columns, the widest first; at most LONGEST_CODE of them."""
    if points.shape[1] <= 1.5 * LONGEST_CODE:
        return np.linalg.eigh(points.T @ points)[1][:, ::-1][:, :LONGEST_CODE]
    # A randomized range finder (Halko et al.) spares the full covariance of very long vectors.
    directions = rng.standard_normal((points.shape[1], min(LONGEST_CODE, len(points))), np.float32)
    span = np.linalg.qr(points.T @ (points @ directions))[0]
    return span @ _principal_axes(points @ span, rng)


def _neighbors(placement: Placement, values: Blobs, queries: np.ndarray, build: Build) -> np.ndarray:
    """The slots nearest to each query, among a good part of the items: gaps depend on the density."""
    step, count = max(_NEIGHBORS + 1, (1 << 18) // queries.shape[1]), min(values.length, _SEARCHED)
    gaps = np.empty((len(queries), count), np.float32)

    def compare(first: int, last: int) -> None:
        build.halt.check()
        points = placed(placement, values.span(first, last))
        gaps[:, first:last] = np.einsum("ij,ij->i", points, points) - 2 * (queries @ points.T)

    build.workers.spans(compare, 0, count, step)
    return np.array([np.argpartition(row, _NEIGHBORS)[: _NEIGHBORS + 1] for row in gaps])


def _shapes(dim: int) -> Iterator[list[tuple[int, int]]]:
    """By rising cost, the kinds and sizes of code that take the same number of cache lines."""
    for lines in _LINES:
        yield [(BYTES, lines * LINE)] + [(NIBBLES, 2 * lines * LINE)] * (
            lines * LINE < min(dim, LONGEST_CODE / 2 + 1)
        )
        if lines * LINE >= dim:
            return


def fit_codes(space: VectorSpace, values: Blobs, build: Build) -> Fit | None:
    """None if the space has no codes, none keeps the order, or there are too few items to tell."""
    if space.coding is None or space.dim < _LEAST_DIM or values.length <= 2 * _NEIGHBORS:
        return None
    with _blas, threadpool_limits(1, "blas"):
        return _fit_codes(space.coding, space.dim, space.dtype, values, build)


def _fit_codes(coding: int, dim: int, dtype: np.dtype, values: Blobs, build: Build) -> Fit | None:
    rng = np.random.default_rng(0)
    rows = min(values.length, _SAMPLE_ROWS, max(_QUERIES, _SAMPLE_NUMBERS // dim))
    sample = values.take(rng.choice(values.length, rows, replace=False))
    placement = _placement(coding, dim, values, sample, dtype)
    points = placed(placement, sample)
    axes = np.ascontiguousarray(_principal_axes(points, rng))
    variances = np.square(points[:1024] @ axes).mean(axis=0)

    queries = sample.span(0, _QUERIES)
    placed_queries = placed(placement, queries, is_query=True)
    near = _neighbors(placement, values, placed_queries, build)
    true = np.empty(near.shape, np.float32)
    for q, query in enumerate(placed_queries):
        true[q] = np.square(placed(placement, values.take(near[q])) - query).sum(axis=1)
    others = np.argsort(true, axis=1)[:, 1:]  # the nearest is the query itself, or as good as
    true = np.take_along_axis(true, others, axis=1)
    telling = np.flatnonzero((true[:, 0] > 0) & (true[:, -1] > true[:, _HITS - 1]))  # copies have no order
    if len(telling) >= _QUERIES // 8:
        queries, near, others, true = queries.take(telling), near[telling], others[telling], true[telling]

    best = None
    for shapes in _shapes(min(dim, axes.shape[1])):
        for kind, size in shapes:
            build.halt.check()
            used = min(size, axes.shape[1])
            rotation = np.linalg.qr(rng.standard_normal((size, used), np.float32))[0].T
            basis = axes[:, :used] @ rotation
            spread = _SPREADS[kind] * np.sqrt(variances[:used].sum() / size)
            if coding == PRODUCT:  # the longest items are the answers, so they must not be clipped
                spread = max(
                    spread, _SPREADS[kind] * placement.longest * placement.scale / np.sqrt(size) * 0.8
                )
            coder = Coder(kind, placement, basis * np.float32(64 / (spread or 1.0)))
            fit = _judged(coder, queries, _codes_of(coder, values, near.ravel()), others, true)
            best = fit if best is None or fit.kept > best.kept else best
        if best and best.kept >= _ENOUGH:
            break
    return best if best and best.kept >= _USABLE else None


def _codes_of(coder: Coder, values: Blobs, slots: np.ndarray) -> np.ndarray:
    """A few at a time, and each once: copies of very long vectors would outweigh the collection."""
    distinct, places = np.unique(slots, return_inverse=True)
    parts = np.array_split(distinct, 1 + len(distinct) * values.width // _SAMPLE_NUMBERS)
    return np.concatenate([coder.items(values.take(part)).codes for part in parts])[places]


def _judged(coder: Coder, queries: Blobs, codes: np.ndarray, others: np.ndarray, true: np.ndarray) -> Fit:
    if coder.kind == NIBBLES:
        codes = np.hstack([codes << 3 & 0x78, codes >> 1 & 0x78])
    gaps = codes.reshape(len(true), -1, coder.size).astype(np.float32) - coder.queries(queries).codes[:, None]
    coded = np.take_along_axis(np.einsum("ijk,ijk->ij", gaps, gaps), others, axis=1)
    # Ties in the codes count against them, and ties in the truth for them.
    shortlist = np.lexsort((-true, coded), axis=1)[:, :_SHORTLIST]
    found = (np.take_along_axis(true, shortlist, axis=1) <= true[:, _HITS - 1 : _HITS] * 1.0001).sum(axis=1)
    ratios = np.log((coded + 1) / (true + 1e-30))
    return Fit(coder, float(np.minimum(found, _HITS).mean() / _HITS), float(np.median(ratios.std(axis=1))))
