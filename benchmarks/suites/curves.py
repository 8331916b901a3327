"""Exact search of tracks, series and outlines: one query at a time, embedded, with default settings."""

import heapq
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from dtaidistance import dtw
from tslearn.metrics import cdist_dtw

from benchmarks import curve_scan, make_datasets
from benchmarks.harness import K, Table, answered_by, dataset, loaded, seconds
from benchmarks.set_scan import SetScan

BAND = 10
TURNS = 5  # between nearkit and a scan, since the machine's speed drifts during one round of a scan
AEON = "aeon==1.6.0"  # it needs an older Numba than nearkit's
HARBOUR, HARBOUR_DEGREES = (40.65, -74.05), 0.4  # New York
Nearest = Callable[[np.ndarray], np.ndarray]  # from a query to its K least distances
Timing = Callable[[], tuple[float, np.ndarray]]  # `_timed`, with its arguments


def _spread(curves: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
    """Some of the curves, from the shortest to the longest."""
    by_size = np.argsort([len(curve) for curve in curves], kind="stable")
    return [curves[i] for i in by_size[(2 * np.arange(count) + 1) * len(curves) // (2 * count)]]


def _timed(nearest: Nearest, queries: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
    """The mean milliseconds for a query, and the distances."""
    nearest(min(queries, key=len))  # which may compile it
    found: list[Any] = []
    spent = seconds(lambda: found.append([nearest(query) for query in queries]), 20, 1.5)
    return 1e3 * spent / len(queries), np.array(found[0])


@contextmanager
def _ours(base: Any, queries: Sequence[np.ndarray], **settings: Any) -> Iterator[tuple[Timing, float]]:
    """What times nearkit's search, and how many items a search opens."""
    with loaded(base, **settings) as (collection, _, _):
        assert collection.search(queries[0], k=K).exact
        timing = partial(_timed, lambda query: collection.search(query, k=K).distances, queries)
        yield timing, answered_by(collection, queries, k=K)[1]


def _in_turns(timings: Sequence[Timing], quick: bool) -> list[tuple[float, np.ndarray]]:
    """For each, the median of its turns' times, and its distances."""
    turns = [[timing() for timing in timings] for _ in range(1 if quick else TURNS)]
    return [(float(np.median([ms for ms, _ in own])), own[0][1]) for own in zip(*turns, strict=True)]


def _by_shapely(function: Any, base: Sequence[np.ndarray], queries: Sequence[np.ndarray]) -> float:
    """The milliseconds for a query against all tracks, estimated from a sample by the pairs of points."""
    some, asked = _spread(base, 20), _spread(queries, 3)
    lines = [shapely.LineString(track) for track in some]
    start = time.perf_counter()
    for query in asked:
        function(shapely.LineString(query), lines)
    per_pair = (time.perf_counter() - start) / sum(map(len, some)) / sum(map(len, asked))
    return 1e3 * per_pair * sum(map(len, base)) * np.mean([len(query) for query in queries])


def tracks(quick: bool) -> Table:
    data = dataset("tracks")
    base = data["base"][:300] if quick else data["base"]
    table = Table(
        f"Top 10 among {len(base):,} `tracks`",
        ["distance", "queries", "opened", "ms", "the scan gives up by", "scan, ms", "× scan", "shapely, ms"],
    )
    scan = curve_scan.CurveScan(base)
    for name, segments, count, peer, measures in [
        (
            "frechet",
            False,
            100,
            shapely.frechet_distance,
            {"rows": curve_scan.frechet, "ends, rows": curve_scan.frechet_ends_first},
        ),
        ("frechet", True, 25, None, {"ends, rows": curve_scan.frechet_of_segments}),
        (
            "hausdorff",
            True,
            100,
            shapely.hausdorff_distance,
            {"ends, points": curve_scan.hausdorff_of_segments},
        ),
    ]:
        queries, choice = (
            _spread(data["queries"], 3 if quick else count),
            {"type": name, "segments": segments},
        )
        scans = [
            partial(_timed, partial(scan.nearest, measure, k=K), queries) for measure in measures.values()
        ]
        with _ours(base, queries, metric="haversine", set_distance=choice) as (timing, opened):
            (ms, found), *scanned = _in_turns([timing, *scans], quick)
        ours = f"`{name}`{', segments' * segments}", len(queries), opened, ms
        shapely_ms = peer and _by_shapely(peer, base, queries)
        for way, (scan_ms, expected) in zip(measures, scanned, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-3 if segments else 1e-9)
            table.add(*ours, way, scan_ms, scan_ms / ms, shapely_ms)
    return table


def harbour(quick: bool) -> Table:
    def is_inside(track: np.ndarray) -> bool:
        return bool((abs(track - HARBOUR) < HARBOUR_DEGREES).all())

    data = dataset("tracks")
    queries, own = ([track for track in data[part] if is_inside(track)] for part in ("queries", "base"))
    others = [track for track in data["base"] if not is_inside(track)]
    table = Table(
        f"`hausdorff`, {len(queries)} queries in New York's harbour",
        ["among", "tracks", "opened", "ms", "× the harbour's time"],
    )
    cases = {"the harbour": own, "and 50 from other coasts": own + others[:50]}
    for name, base in (cases if quick else cases | {"all": data["base"]}).items():
        with _ours(base, queries, metric="haversine", set_distance="hausdorff") as (timing, opened):
            ms, _ = timing()
        table.add(name, len(base), opened, ms, ms / table.rows[0][3] if table.rows else 1.0)
    return table


def _abandoning(base: np.ndarray, query: np.ndarray) -> np.ndarray:
    best = [-np.inf] * K  # a heap of the negated distances
    for series in base:
        limit = -best[0] if best[0] > -np.inf else 0  # 0 is none
        heapq.heappushpop(best, -dtw.dtw_cc.distance(query, series, window=BAND + 1, max_dist=limit))
    return np.sort(np.negative(best))


def _in_one_call(base: np.ndarray, query: np.ndarray) -> np.ndarray:
    options = {"block": ((0, 1), (1, len(base) + 1)), "compact": True, "parallel": False}
    return np.sort(dtw.distance_matrix_fast(np.vstack([query, base]), window=BAND + 1, **options))[:K]


def _by_tslearn(base: np.ndarray, query: np.ndarray) -> np.ndarray:
    band = {"global_constraint": "sakoe_chiba", "sakoe_chiba_radius": BAND}
    return np.sort(cdist_dtw(query[None], base, **band)[0])[:K]


def _by_aeon(base: np.ndarray, queries: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
    home = make_datasets.OUT / AEON
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "-q", "--no-compile", AEON], check=True)
        (home / "ready").touch()
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, base=base, queries=queries)
        script = Path(__file__).parents[1] / "aeon_scan.py"
        printed = subprocess.check_output([home / "bin/python", "-I", script, file.name, str(BAND), str(K)])
    spent, found = json.loads(printed)
    return 1e3 * spent, np.array(found)


def series(quick: bool) -> Table:
    data = dataset("series")
    base, queries = (
        (data["base"][:500], list(data["queries"][:5]))
        if quick
        else (data["base"], list(data["queries"][:50]))
    )
    table = Table(
        f"Top 10 among {len(base):,} `series`, `dtw` with a band of {BAND}", ["by", "ms", "× nearkit's time"]
    )
    with _ours(base, queries, metric="l2", dim=1, set_distance={"type": "dtw", "band": BAND}) as (timing, _):
        ms, found = timing()
    table.add("nearkit", ms, 1.0)
    few = queries[:4]  # enough for a peer that does the same work for every query
    peers = {
        "dtaidistance, abandoning by `max_dist`": partial(_timed, partial(_abandoning, base), queries),
        "dtaidistance, in one call": partial(_timed, partial(_in_one_call, base), few),
        "tslearn": partial(_timed, partial(_by_tslearn, base), few),
    }
    for name, peer in (peers if quick else peers | {"aeon": partial(_by_aeon, base, few)}).items():
        peer_ms, expected = peer()
        np.testing.assert_allclose(found[: len(expected)], expected, rtol=1e-9, atol=1e-9)
        table.add(name, peer_ms, peer_ms / ms)
    return table


def outlines(quick: bool) -> Table:
    data = dataset("outlines")
    base, queries = (data["base"][:2000], data["queries"][:20]) if quick else (data["base"], data["queries"])
    table = Table(
        f"Top 10 among {len(base):,} `outlines`, `hausdorff`", ["opened", "ms", "NumPy, ms", "× NumPy"]
    )
    few = _spread(queries, 6)  # the scan's time follows a query's size alone
    scan = partial(SetScan(base, "l2").nearest, set_distance="hausdorff", k=K)
    with _ours(base, queries, metric="l2", dim=2, set_distance="hausdorff") as (timing, opened):
        (ms, found), (scan_ms, expected) = _in_turns([timing, partial(_timed, scan, few)], quick)
    places = [next(q for q, query in enumerate(queries) if query is chosen) for chosen in few]
    np.testing.assert_allclose(found[places], expected, rtol=1e-4, atol=1e-4)
    table.add(opened, ms, scan_ms, scan_ms / ms)
    return table


def run(quick: bool) -> list[Table]:
    return [tracks(quick), harbour(quick), series(quick), outlines(quick)]
