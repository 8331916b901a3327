"""Real servers on loopback, each on one core with the load on another, answering searches of `glosses`."""

import json
import os
import signal
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

import nearkit
from benchmarks.harness import (
    PRICES,
    TENANTS,
    K,
    Table,
    answered_by,
    dataset,
    recall,
    sample_payloads,
    seconds,
    shown,
)
from benchmarks.peer_servers import CONNECTIONS, HOME, Chroma, Contender, Pgvector, Search, wrk
from benchmarks.released import RELEASED, released_source
from nearkit_client.packing import encode_request
from tests.support.servers import Server

C = TypeVar("C", bound=Contender)
TUNED_RECALL = 0.95
TEXT_BYTES = 360  # which makes a payload of about 400
LEAST_PASSING = 0.24  # of the items, in a range
SCORING_SECONDS = 3  # the most that is spent on one figure of recall
PLAIN = "no filter"


class Nearkit(Contender):
    """With an effort set, it is also sent packed queries."""

    name = "nearkit"
    effort: int | None = None

    def variables(self) -> dict[str, str]:
        return {}

    def load(self, base: np.ndarray, payloads: list[dict[str, Any]]) -> float:
        self.server = Server(self.directory, "--threads", 1, env=self.variables(), preexec=self.pin).start()
        self.collection = self.server.client().create("bench", metric="cosine", dim=base.shape[1])
        start = time.perf_counter()
        self.collection.upsert(np.arange(len(base)), base, payloads)
        self.collection.wait()
        return time.perf_counter() - start

    def set_effort(self, effort: int) -> None:
        self.effort = effort

    def _body(self, search: Search) -> bytes:
        fields: dict[str, Any] = {} if search.with_payloads else {"include": []}
        if search.tenant:
            fields["filter"] = {"tenant": search.tenant}
        if prices := search.prices:
            fields["filter"] = {"price": {"$gte": prices[0], "$lt": prices[1]}}
        if self.effort:
            return encode_request({"query": search.query, "effort": self.effort} | fields)
        return json.dumps({"query": search.query.tolist()} | fields).encode()

    def nearest(self, search: Search) -> list[int]:
        reply = self.server.http.post("/v1/collections/bench/search", content=self._body(search))
        return [hit["id"] for hit in reply.raise_for_status().json()["hits"]]

    def rate(self, searches: list[Search], seconds: int) -> float:
        return wrk(f"{self.server.url}/v1/collections/bench/search", [*map(self._body, searches)], seconds)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """So that its background work takes nothing from another server on the same core."""
        self.server.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.server.process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        if hasattr(self, "server"):
            self.server.stop()


class Released(Nearkit):
    name = "0.1.0"

    def variables(self) -> dict[str, str]:
        home = HOME / f"nearkit-{RELEASED}"
        return {"PYTHONPATH": released_source(home), "NEARKIT_CACHE_DIR": str(home / "cache")}


class Figures(NamedTuple):
    rate: float
    recall: float


class Workload:
    """The items, the searches by their kind of filter, and the true answers to the first of those."""

    def __init__(self, quick: bool) -> None:
        data, rng = dataset("glosses"), np.random.default_rng(1)
        self.base, self.queries = (
            data["base"][:: 20 if quick else 1],
            data["queries"][: 500 if quick else None],
        )
        self.payloads, self.quick = sample_payloads(len(self.base), TEXT_BYTES), quick
        queries = self.queries[:2000]
        widths = rng.uniform(LEAST_PASSING, 1, len(queries)) * PRICES
        lows = rng.uniform(0, PRICES - widths)
        ranges = zip(lows.tolist(), (lows + widths).tolist(), strict=True)
        self.searches = {
            PLAIN: [Search(query) for query in queries],
            f"one tenant of {TENANTS}": [Search(query, f"t{rng.integers(TENANTS)}") for query in queries],
            f"a range passing {LEAST_PASSING:.0%} to 100%": [
                Search(query, None, next(ranges)) for query in queries
            ],
        }
        self.bare = [Search(query, with_payloads=False) for query in queries]
        self._tenants, self._prices = (
            np.array([p[name] for p in self.payloads]) for name in ("tenant", "price")
        )
        self._distances = -(queries[: 50 if quick else 500] @ self.base.T) / np.linalg.norm(self.base, axis=1)

    def recall(self, server: Contender, searches: list[Search]) -> float:
        found, true, until = [], [], time.monotonic() + SCORING_SECONDS
        for distances, search in zip(self._distances, searches, strict=False):
            passing = distances[self._tenants == search.tenant] if search.tenant else distances
            if prices := search.prices:
                passing = distances[(self._prices >= prices[0]) & (self._prices < prices[1])]
            true.append(np.sort(np.partition(passing, min(K, len(passing) - 1))[:K]))
            found.append(np.sort(distances[server.nearest(search)]))
            if time.monotonic() > until and len(found) > K:
                break
        return recall(found, true)

    def tune(self, server: Contender, target: float, too_low: int = K - 1) -> tuple[int, float]:
        """Set the narrowest beam, to within a tenth, that reaches the recall. Returns it and its recall."""

        def recall_at(effort: int) -> float:
            server.set_effort(effort)
            return self.recall(server, self.bare)

        low, high = too_low, 2 * too_low
        while (reached := recall_at(high)) < target and 2 * high <= 1000:  # pgvector allows no more
            low, high = high, 2 * high
        while high - low > max(1, high // 10):
            middle = (low + high) // 2
            if (at_middle := recall_at(middle)) >= target:
                high, reached = middle, at_middle
            else:
                low = middle
        server.set_effort(high)
        return high, reached


@contextmanager
def _running(kind: type[C], core: int) -> Iterator[C]:
    with tempfile.TemporaryDirectory() as directory, closing(kind(Path(directory), core)) as server:
        yield server


def _in_turns(first: Nearkit, second: Nearkit, work: Workload, searches: list[Search]) -> list[Figures]:
    """The first turns are not counted: in them, a server learns how hard these searches are."""
    unused, counted, turn_seconds = (1, 1, 1) if work.quick else (6, 5, 2)
    rates: dict[Nearkit, list[float]] = {first: [], second: []}
    for _ in range(unused + counted):
        for server, other in (first, second), (second, first):
            with other.paused():
                rates[server].append(server.rate(searches, turn_seconds))
    return [
        Figures(statistics.median(own[unused:]), work.recall(server, searches))
        for server, own in rates.items()
    ]


def _per_second(call: Callable[[np.ndarray], object], queries: np.ndarray) -> float:
    return len(queries) / seconds(lambda: [call(query) for query in queries], rounds=1)


def _client_table(ours: Nearkit, queries: np.ndarray) -> Table:
    collection, few = ours.collection, queries[:2000]
    options: dict[str, Any] = {"effort": ours.effort, "include": []}
    plans = ", ".join(
        f"{plan} {share:.0%}" for plan, share in answered_by(collection, few, **options)[0].items()
    )
    batch = len(queries) / seconds(lambda: collection.search_batch(queries, **options), rounds=5)
    single = health = 0.0
    for part in np.array_split(few, 5):  # in turn, so that a slow spell of the machine falls on both
        single = max(single, _per_second(lambda query: collection.search(query, **options), part))
        health = max(health, _per_second(lambda _: ours.server.http.get("/healthz"), part))
    ours.close()
    with nearkit.open(ours.directory, threads=1) as db:
        db["bench"].wait()
        embedded = len(queries) / seconds(lambda: db["bench"].search_batch(queries, **options), rounds=5)
    table = Table(
        f"The Python client (answered by {plans})", ["call", "a second", "against", "its rate", "ratio"]
    )
    table.add("`search_batch`", batch, "embedded", embedded, batch / embedded)
    table.add("`search`", single, "bare httpx on `/healthz`", health, single / health)
    return table


def run(quick: bool) -> list[Table]:
    work, cores, timed_seconds = Workload(quick), os.sched_getaffinity(0), 1 if quick else 4
    columns = ["server", "beam", "recall", f"searches a second, {CONNECTIONS} connections", "seconds to load"]
    tuned = Table(f"Tuned for recall {TUNED_RECALL}, with no payloads returned", columns)
    figures: dict[str, dict[str, Figures]] = defaultdict(dict)  # by kind of filter, and then by server

    def add_tuned(server: Contender, load_seconds: float) -> int:
        effort, reached = work.tune(server, TUNED_RECALL)
        tuned.add(server.name, effort, reached, server.rate(work.bare, timed_seconds), load_seconds)
        return effort

    os.sched_setaffinity(0, {max(cores)})
    try:
        with _running(Nearkit, min(cores)) as ours:
            load_seconds = ours.load(work.base, work.payloads)
            with _running(Released, min(cores)) as released:
                released.load(work.base, work.payloads)
                for label, searches in work.searches.items():
                    own = figures[label]
                    own[ours.name], own[released.name] = _in_turns(ours, released, work, searches)
            add_tuned(ours, load_seconds)
            client = _client_table(ours, work.queries)
        for kind in Chroma, Pgvector:
            with _running(kind, min(cores)) as peer:
                effort = add_tuned(peer, peer.load(work.base, work.payloads))
                work.tune(peer, figures[PLAIN][Nearkit.name].recall, effort)
                for label, searches in work.searches.items():
                    reached = work.recall(peer, searches)
                    figures[label][peer.name] = Figures(peer.rate(searches, 2 * timed_seconds), reached)
    finally:
        os.sched_setaffinity(0, cores)
    title = f"Searches a second (and recall) among {len(work.base):,} of `glosses`, with default settings"
    usual = Table(title, ["filter", *figures[PLAIN], f"× {Released.name}"])
    for label, own in figures.items():
        cells = (f"{shown(each.rate)} ({each.recall:.3f})" for each in own.values())
        usual.add(label, *cells, own[Nearkit.name].rate / own[Released.name].rate)
    return [usual, tuned, client]
