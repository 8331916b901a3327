"""`hnsw` against the best libraries, in process: rate, build time, memory, threads and restarts."""

import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import nearkit
from benchmarks.curves import METRICS, Point, Vectors, own_sweep, rate_at, sweep
from benchmarks.harness import K, Table, against, answered_by, loaded, seconds
from benchmarks.peer_libraries import PEERS
from tests.servers import Server, process_memory

PLOT = Path(__file__).parents[2] / "docs" / "images" / "recall-rate.png"
RECALLS = (0.95, 0.99)
UNTIL = 0.992


def side_by_side(searches: dict[str, Callable[[int], Any]], true: np.ndarray) -> dict[str, list[Point]]:
    """Each library's best of three rounds, taken in turns, since a machine's speed drifts."""
    curves = {
        name: sweep(search, true, 7 if name == "nearkit" else K, UNTIL, 1)
        for name, search in searches.items()
    }
    for _ in range(2):
        for name, search in searches.items():
            curves[name] = [
                point._replace(rate=max(point.rate, len(true) / seconds(partial(search, point.effort), 1)))
                for point in curves[name]
            ]
    return curves


def indexing_seconds(data: Vectors, threads: int, effort: int) -> tuple[float, float]:
    """Wall time to build the graph over stored items, and to answer the queries."""
    with loaded(data.base, threads=threads, index="flat", **data.settings) as (collection, _, _):
        start = time.perf_counter()
        collection.patch(index="hnsw")
        collection.wait()
        built = time.perf_counter() - start
        return built, seconds(lambda: collection.search_batch(data.queries, K, effort=effort), rounds=5)


def own_resident_bytes(pid: int) -> int:
    """Less the mapped values and payloads."""
    maps = Path(f"/proc/{pid}/smaps").read_text()
    mapped = re.findall(r"/derived/\S+/(?:values|payloads)\S*\n(?:.*\n)*?Rss:\s+(\d+)", maps)
    return process_memory(pid, "VmRSS") - (sum(map(int, mapped)) << 10)


def served(data: Vectors) -> tuple[int, float]:
    """A real server's memory for the data after loading and searching; its restart against an empty start."""
    with tempfile.TemporaryDirectory() as directory, Server(directory, "--threads", "1") as server:

        def restart(first_answer: bool) -> float:
            server.kill()
            start = time.perf_counter()
            server.start(ready=not first_answer)
            if first_answer:
                body = {"query": data.queries[0].tolist(), "effort": 64, "explain": True}
                reply = server.http.post("/v1/collections/bench/search", json=body).json()
                assert reply["explain"]["plan"] == "hnsw"
            return time.perf_counter() - start

        empty_start = min(restart(False) for _ in range(2))
        empty = own_resident_bytes(server.pid)
        with server.client() as db:
            collection = db.create("bench", **data.settings)
            collection.upsert(np.arange(len(data.base)), data.base)
            collection.wait()
            for first in range(0, 1000, 100):
                collection.search_batch(data.queries[first : first + 100], K)
        memory = own_resident_bytes(server.pid) - empty
        return memory, min(restart(True) for _ in range(2)) / empty_start


def plot(curves: dict[str, dict[str, list[Point]]]) -> None:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for axes, (name, libraries) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        for library, points in libraries.items():
            shown = [point for point in points if point.recall >= 0.8]
            axes.plot([p.recall for p in shown], [p.rate for p in shown], marker=".", label=library)
        axes.set(title=name, xlabel="recall", yscale="log")
        axes.grid(alpha=0.3, which="both")
    figure.axes[0].set_ylabel("queries a second, one thread")
    figure.axes[0].legend()
    figure.savefig(PLOT, dpi=100)


def run(quick: bool) -> list[Table]:
    rates = Table(
        "Queries a second, one thread, k = 10",
        ["dataset", "recall", "nearkit", *PEERS, "× SymphonyQG", "× hnswlib"],
    )
    costs = Table(
        "Loading and memory",
        ["dataset", "CPU s", "hnswlib's", "ratio", "MB", "hnswlib's", "ratio", "restart ÷ empty start"],
    )
    scaling = Table("Scaling", ["dataset", "what", "ratio"])
    curves = {}
    with tempfile.TemporaryDirectory() as directory, nearkit.open(directory) as db:
        db.create("warm", metric="l2", dim=64, index="hnsw").upsert(range(999), np.eye(999, 64))
        db["warm"].wait()  # loading the kernels is not part of any figure
    for name in METRICS:
        data = Vectors.of(name, 20_000 if quick else None, 1000 if quick else 3000)
        true = data.truth()
        peers = {library: make(data.base) for library, make in PEERS.items()}
        with loaded(data.base, **data.settings) as (collection, cpu_seconds, _):
            assert answered_by(collection, data.queries, effort=K)[0] == {"hnsw": 1}
            searches = {"nearkit": lambda effort: collection.search_batch(data.queries, K, effort=effort).ids}  # noqa: B023
            searches |= {library: partial(peer.search, data.queries) for library, peer in peers.items()}
            points = curves[name] = side_by_side(searches, true)
        _, peer_seconds, peer_bytes = peers["hnswlib"]
        del peers, searches
        for recall in RECALLS:
            own, symphony, hnswlib, other = (rate_at(curve, recall) for curve in points.values())
            over_hnswlib = against(own / hnswlib, least=5) if recall == 0.95 else own / hnswlib
            rates.add(
                name,
                recall,
                own,
                symphony,
                hnswlib,
                other or None,
                against(own / symphony, least=1.25),
                over_hnswlib,
            )

        memory, restart = served(data)
        costs.add(
            *(name, cpu_seconds, peer_seconds, against(cpu_seconds / peer_seconds, most=1 / 8)),
            *(memory / 1e6, peer_bytes / 1e6, against(memory / peer_bytes, most=0.5)),
            against(restart, most=3),
        )
        effort = next(point.effort for point in points["nearkit"] if point.recall >= 0.95)
        one, two = (indexing_seconds(data, threads, effort) for threads in (1, 2))
        scaling.add(name, "two threads ÷ one, building", against(one[0] / two[0], least=1.8))
        scaling.add(name, "two threads ÷ one, searching", against(one[1] / two[1], least=1.8))

    tenth = data._replace(base=data.base[: len(data.base) // 10])
    with loaded(tenth.base, **tenth.settings) as (collection, _, _):
        rate = rate_at(own_sweep(collection, tenth.queries, tenth.truth(), 0.95), 0.95)
    slowdown = rate / rate_at(points["nearkit"], 0.95)
    scaling.add(name, "time per query at recall 0.95, whole ÷ tenth", against(slowdown, most=2.5))
    if not quick:
        plot(curves)
    return [rates, costs, scaling]
