"""`sift` on 1, 2 and 4 shards: real PostgreSQL, NATS and nodes on loopback, all on this one machine."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import K, Table, against, answered_by, dataset, recall
from tests.cluster import Cluster, Nats
from tests.postgres import Postgres
from tests.servers import Server, process_memory

RECALL = 0.95
SHARDS = (1, 2, 4)
_SMALL = 2_100  # per shard: enough for each kernel to be loaded


class Figures(NamedTuple):
    milliseconds: float  # the median of single searches
    recall: float
    plans: str
    resident: int  # in the largest node, with mapped files
    unmapped: int
    disk: int


def _resident(nodes: list[Server]) -> np.ndarray:
    return np.array([[process_memory(node.pid, field) for field in ("VmRSS", "RssAnon")] for node in nodes])


def _exercise(collection: Any, queries: np.ndarray) -> tuple[float, list[np.ndarray]]:
    collection.wait()
    collection.search_batch(queries, k=K, recall=RECALL)  # which calibrates each shard
    times, found = [], []
    for query in queries:
        start = time.perf_counter()
        hits = collection.search(query, k=K, recall=RECALL)
        times.append(time.perf_counter() - start)
        found.append(hits.distances)
    return 1000 * statistics.median(times), found


def _empty(base: np.ndarray, queries: np.ndarray, home: Path, **urls: str) -> np.ndarray:
    """What a server takes that holds next to nothing, but has loaded the same code."""
    with Server(home, env=urls) as node:
        small = node.client().create("small", metric="l2", dim=base.shape[1], index="hnsw")
        small.upsert(np.arange(_SMALL), base[:_SMALL])
        _exercise(small, queries[:300])
        node.restart()
        _exercise(node.client()["small"], queries[:300])
        return _resident([node])[0]


def _measure(nodes: list[Server], queries: np.ndarray, empty: np.ndarray) -> Figures:
    collection = nodes[0].client()["bench"]
    milliseconds, found = _exercise(collection, queries)
    plans = answered_by(collection, queries, k=K, recall=RECALL)[0]
    true = collection.search_batch(queries, k=K, exact=True).distances
    resident, unmapped = (_resident(nodes) - empty).max(axis=0).tolist()
    disk = max(sum(path.stat().st_size for path in node.data.rglob("derived/**/*")) for node in nodes)
    shown = ", ".join(f"{plan} {share:.0%}" for plan, share in plans.items())
    return Figures(milliseconds, recall(found, true), shown, resident, unmapped, disk)


def _load(node: Server, base: np.ndarray) -> float:
    """Items stored a second."""
    collection = node.client().create("bench", metric="l2", dim=base.shape[1], index="hnsw")
    start = time.perf_counter()
    collection.upsert(np.arange(len(base)), base)
    return len(base) / (time.perf_counter() - start)


def _commits_a_second(node: Server, base: np.ndarray) -> float:
    collection, start = node.client()["bench"], time.perf_counter()
    for n in range(200):
        collection.upsert([n], base[n : n + 1])
    return 200 / (time.perf_counter() - start)


def run(quick: bool) -> list[Table]:
    data = dataset("sift")
    base, queries = data["base"][: 30_000 if quick else 400_000], data["queries"][: 300 if quick else 1000]
    columns = ["servers", "answered by", "recall", "ms a search", "ms added", "MB in the largest node"]
    table = Table(f"Shards: {len(base):,} of `sift`, at recall {RECALL}", [*columns, "against its share"])
    sizing = Table("What sizes a cluster", ["figure", "value"])
    with tempfile.TemporaryDirectory() as directory, Postgres() as postgres, Nats() as nats:
        home, database = Path(directory), postgres.database()
        empty = _empty(
            base, queries, home / "empty", NEARKIT_DATABASE=postgres.database(), NEARKIT_NATS=nats.url
        )
        with Server(home / "alone") as alone:
            _load(alone, base)
            single = _measure([alone], queries, empty)
        table.add(
            "one machine, on SQLite", single.plans, single.recall, single.milliseconds, None, None, None
        )
        for shards in SHARDS:
            with Cluster(home / str(shards), database, nats.url, shards, 1) as cluster:
                if shards == 1:
                    stored = _load(cluster.nodes[0], base)
                    cluster.nodes[0].client()["bench"].wait()
                    cluster.nodes[0].restart()  # the others never take a load's requests either
                figures = _measure(cluster.nodes, queries, empty)
                if shards == 1:
                    whole = figures
                if shards == SHARDS[-1]:
                    commits = _commits_a_second(cluster.nodes[0], base)
            table.add(
                f"{shards} shard{'s' * (shards > 1)}",
                *(figures.plans, figures.recall, figures.milliseconds),
                against(figures.milliseconds - single.milliseconds, most=2),
                figures.resident / 1e6,
                against(figures.resident * shards / whole.resident, most=1.2),
            )
        [(record,)] = postgres.execute("SELECT pg_database_size(current_database())", database)
    sizing.add("*R*: resident bytes per item, mapped files included", whole.resident / len(base))
    sizing.add("*A*: of those, bytes that no file backs", whole.unmapped / len(base))
    sizing.add("*D*: bytes per item on a node's disk", whole.disk / len(base))
    sizing.add("*P*: bytes per item in PostgreSQL", record / len(base))
    sizing.add("*W*: items stored a second, by one client", stored)
    sizing.add("*C*: single-item commits a second, by one client", commits)
    return [table, sizing]
