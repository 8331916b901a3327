"""python -m soak.overload [--minutes 10]: many connections read and write at once, as fast as they can.

Slow readers, slow uploaders and the largest legal requests are mixed in, and the server may have 2 GiB.
Every reply must be a success or a 503 with Retry-After, small searches must all succeed and be quick,
each large request must succeed once the server is idle, and memory must level off.
"""

import argparse
import asyncio
import random
import re
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkit_client.packing import encode_request
from soak import heavy
from soak.limits import cap_memory
from tests.support.servers import Server, eventually, post, process_memory, read_reply

DIM = 64
LEVEL = 1.25  # the most that the last quarter's memory may be, against the second quarter's
LEVEL_AFTER_MINUTES = 5  # a shorter run is still warming up
SEARCH_P99_SECONDS = 0.1


class Outcome(NamedTuple):
    replies: Counter[str]
    memory: list[int]  # resident bytes that no file backs, over time
    slowest_health: float
    search_seconds: list[float]  # of a bystander's small searches
    exit_code: int

    @property
    def growth(self) -> float:
        quarters = np.array_split(self.memory, 4)
        return statistics.median(quarters[3]) / statistics.median(quarters[1])

    @property
    def faults(self) -> dict[str, int]:
        def is_sound(kind: str) -> bool:
            return kind.endswith(" 200") or (
                kind.endswith(" 503") and not kind.startswith(("search ", "idle: "))
            )

        return {kind: count for kind, count in self.replies.items() if not is_sound(kind)}


def _request(operation: str, fields: dict[str, Any]) -> tuple[str, bytes]:
    body = encode_request(fields)
    head = f"POST /v1/collections/soak/{operation} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    return operation, head.encode() + b"\r\n\r\n" + body


def _mix(rng: np.random.Generator, items: int) -> list[tuple[str, bytes]]:
    """Ids come from a fixed range, so that the collection keeps its size."""

    def vectors(*shape: int) -> np.ndarray:
        return rng.normal(size=(*shape, 8)).astype(np.float32).repeat(DIM // 8, axis=-1)

    def ids(count: int) -> list[int]:
        return rng.choice(items, count, replace=False).tolist()

    def upsert(count: int) -> dict[str, Any]:
        return {
            "ids": ids(count),
            "values": vectors(count),
            "payloads": [{"n": n % 50} for n in range(count)],
        }

    kinds = [
        (1000, "search", lambda: {"query": vectors()}),
        (200, "search", lambda: {"query": vectors(), "filter": {"n": int(rng.integers(50))}}),
        (20, "search/batch", lambda: {"queries": vectors(100), "k": 50}),
        (100, "get", lambda: {"ids": ids(20)}),
        (20, "scroll", lambda: {"limit": 500, "include": ["value", "payload"]}),
        (40, "count", lambda: {"filter": {"n": {"$lt": 10}}}),
        (400, "upsert", lambda: upsert(10)),
        (4, "upsert", lambda: upsert(items // 10)),
        (50, "update", lambda: {"ids": ids(5), "set": {"seen": True}}),
        (50, "delete", lambda: {"ids": ids(5)}),
    ]
    return [_request(operation, make()) for weight, operation, make in kinds for _ in range(weight)]


async def _skip_body(reader: asyncio.StreamReader, head: bytes) -> None:
    if length := re.search(rb"content-length: (\d+)", head):
        await reader.readexactly(int(length[1]))
        return
    while size := int(await reader.readline(), 16):
        await reader.readexactly(size + 2)
    await reader.readline()


def _bystander(seconds: list[float], server: Server, end: float, tally: Counter[str]) -> None:
    request = post("/v1/collections/soak/search", encode_request({"query": np.zeros(DIM, np.float32)}))
    with server.connect() as connection:
        while (start := time.monotonic()) < end or not seconds:
            connection.sendall(request)
            tally[f"search {read_reply(connection)[0]}"] += 1
            seconds.append(time.monotonic() - start)
            time.sleep(0.01)


async def _connection(
    port: int, mix: list[tuple[str, bytes]], seed: int, end: float, tally: Counter[str]
) -> None:
    choose = random.Random(seed).choice
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        while True:
            operation, request = choose(mix)
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await _skip_body(reader, head)
            tally[f"{operation} {heavy.outcome(int(head[9:12]), b'retry-after' in head)}"] += 1
            if time.monotonic() > end:
                return
    except (OSError, asyncio.IncompleteReadError) as error:
        tally[type(error).__name__] += 1
    finally:
        writer.close()


def run(
    directory: Path,
    seconds: float,
    connections: int = 256,
    items: int = 20_000,
    seed: int = 0,
    large: bool = True,
) -> Outcome:
    rng, replies = np.random.default_rng(seed), Counter[str]()
    mix, memory, health = _mix(rng, items), [], []

    searches: list[float] = []
    heavies = heavy.requests(rng) if large else []
    callers = [partial(_bystander, searches), *(heavy.callers(heavies) if large else ())]

    def look(server: Server) -> None:
        start = time.monotonic()
        replies[f"healthz {server.http.get('/healthz').status_code}"] += 1
        health.append(time.monotonic() - start)
        memory.append(process_memory(server.pid, "RssAnon"))

    async def press(server: Server, end: float) -> None:
        load = asyncio.gather(
            *(_connection(server.port, mix, seed + n, end, replies) for n in range(connections))
        )
        while not load.done() or len(memory) < 4:
            await asyncio.to_thread(look, server)
            await asyncio.sleep(min(1, seconds / 20))
        await load

    with Server(directory, preexec=cap_memory) as server, server.client() as db:
        collection = db.create("soak", metric="l2", dim=DIM, index="hnsw")
        collection.upsert(range(items), rng.normal(size=(items, 8)).repeat(DIM // 8, axis=1))
        collection.wait()
        if large:
            heavy.prepare(db, rng)
        end, tallies = time.monotonic() + seconds, [Counter[str]() for _ in callers]
        with ThreadPoolExecutor(len(callers)) as pool:
            jobs = [
                pool.submit(call, server, end, tally) for call, tally in zip(callers, tallies, strict=True)
            ]
            asyncio.run(press(server, end))
        for job, tally in zip(jobs, tallies, strict=True):
            job.result()
            replies.update(tally)
        for request in heavies:
            eventually(lambda: server.metric("nearkit_bytes_in_flight") == 0)
            with server.connect() as connection:
                replies[f"idle: {request.title} {heavy.ask(request, connection)}"] += 1
        if "Traceback" in server.log:
            replies["a traceback in the log"] += 1
            print(*[line for line in server.log.splitlines() if "Traceback" in line][:3], sep="\n")
        collection.wait()  # raises if background work failed
        return Outcome(replies, memory, max(health), searches, server.stop())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--connections", type=int, default=256)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        outcome = run(Path(directory), 60 * arguments.minutes, arguments.connections, seed=arguments.seed)
    for kind, count in sorted(outcome.replies.items()):
        print(f"{kind}: {count:,}")
    quarters = (f"{statistics.median(part) / 2**20:.0f}" for part in np.array_split(outcome.memory, 4))
    print(f"memory by quarter: {', '.join(quarters)} MiB; peak {max(outcome.memory) / 2**20:.0f} MiB")
    print(f"slowest health check: {outcome.slowest_health:.2f} s; exit code {outcome.exit_code}")
    median, p99 = np.quantile(outcome.search_seconds, [0.5, 0.99])
    print(f"{len(outcome.search_seconds):,} searches: median {median * 1e3:.0f} ms, p99 {p99 * 1e3:.0f} ms")
    grew = arguments.minutes >= LEVEL_AFTER_MINUTES and outcome.growth > LEVEL
    if outcome.faults or grew or p99 > SEARCH_P99_SECONDS or outcome.exit_code:
        raise SystemExit(
            f"failed: faults {outcome.faults}, p99 {p99:.3f} s, memory grew {outcome.growth:.2f} times"
        )


if __name__ == "__main__":
    main()
