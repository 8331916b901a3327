"""A node's messaging with the other nodes, callable from threads. NATS runs on its own event loop."""

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import uvloop
from nats.aio.msg import Msg

from nearkit.cluster import calls, codec
from nearkit.cluster.answering import Answerer
from nearkit.cluster.asking import Answer, Asker
from nearkit.cluster.calls import Call
from nearkit.cluster.link import Link
from nearkit.cluster.options import ClusterOptions
from nearkit.cluster.replica import Replica
from nearkit_client.errors import NearkitError

T = TypeVar("T")
PROTOCOL = 3
_HEARTBEAT_SECONDS = 1.0
_SURVEY_SECONDS = 1.0
# How often the cluster id is read; well below the time that a call waits for an absent shard.
_CLUSTER_ID_SECONDS = 0.4


class Bus:
    """A node talks only to nodes that use the same database and the same number of shards.

    `cluster_id` reads the database's current id, which changes when it restarts or fails over.
    """

    def __init__(self, options: ClusterOptions, cluster_id: Callable[[], str], replica: Replica) -> None:
        self._replica, self._cluster_id = replica, cluster_id
        self._link = Link(options, f"nearkit.{PROTOCOL}.{replica.shard.of}", cluster_id())
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="nearkit-bus", daemon=True)
        self._thread.start()
        self.node = self._link.node
        self._asker = Asker(self._link)
        answer = functools.partial(calls.answer, replica.serve)
        self._answerer = Answerer(self._link, replica.shard.number, answer)
        try:
            self._run(self._start()).result()
        except BaseException:
            self._stop_loop()
            raise

    def _run(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _start(self) -> None:
        await self._link.connect()
        await self._asker.start()
        await self._answerer.start()
        await self._link.listen(self._release_subject, self._on_release)
        self._heartbeat_task = asyncio.create_task(self._heartbeat())
        self._cluster_id_task = asyncio.create_task(self._follow_cluster_id())

    async def _follow_cluster_id(self) -> None:
        while True:
            await asyncio.sleep(_CLUSTER_ID_SECONDS)
            with suppress(NearkitError):
                await self._link.move(await asyncio.to_thread(self._cluster_id))

    @property
    def _release_subject(self) -> str:
        return self._link.of_shard("all", "release")

    async def _heartbeat(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            await self._link.beat()
            await self._answerer.beat()
            self._asker.present()  # forgets the nodes that have gone silent
            self._replica.leases.expire()

    @property
    def connected(self) -> bool:
        return self._link.connected

    def join(self) -> None:
        self._run(self._answerer.join()).result()

    def ask(self, asked: dict[int, Call], nodes: dict[int, str]) -> Future[list[Answer]]:
        """Send each shard its call, first to its node in `nodes`. Cancelling the future stops the work."""
        packed = {key: codec.pack(call) for key, call in {id(call): call for call in asked.values()}.items()}
        return self._run(self._gather({shard: packed[id(call)] for shard, call in asked.items()}, nodes))

    async def _gather(self, messages: dict[int, bytes], nodes: dict[int, str]) -> list[Answer]:
        asks = [self._asker.ask(shard, message, nodes.get(shard)) for shard, message in messages.items()]
        if len(asks) == 1:
            return [await asks[0]]
        tasks = list(map(asyncio.create_task, asks))
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    def survey(self, call: Call, excluded: set[str]) -> list[tuple[int, Answer | None]]:
        """Ask every ready node not in `excluded`. Returns each one's shard, and its answer unless late."""

        async def ask(node: str, shard: int, message: bytes) -> tuple[int, Answer | None]:
            with anyio.move_on_after(_SURVEY_SECONDS):  # link.py says why the deadline is not asyncio's
                return shard, await self._asker.ask(shard, message, node, only=True)
            return shard, None

        async def ask_all(message: bytes) -> list[tuple[int, Answer | None]]:
            present = self._asker.present().items()
            return await asyncio.gather(
                *(ask(*place, message) for place in present if place[0] not in excluded)
            )

        return self._run(ask_all(codec.pack(call))).result()

    def release(self, lease: str) -> None:
        self._run(self._link.publish(self._release_subject, lease.encode()))

    async def _on_release(self, event: Msg) -> None:
        self._replica.leases.release(event.data.decode())

    def close(self) -> None:
        async def leave() -> None:
            self._heartbeat_task.cancel()
            self._cluster_id_task.cancel()
            await self._link.close()
            await self._answerer.close()

        self._run(leave()).result()
        self._stop_loop()

    def _stop_loop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
