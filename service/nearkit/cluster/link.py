"""A node's connection to NATS, and messages of any size over it. All of it runs on one event loop.

The NATS library sometimes swallows a cancellation and carries on, perhaps for ever. So a deadline around it
is anyio's, which cancels again and again, and not asyncio's, which cancels once.
"""

import asyncio
import itertools
import logging
import secrets
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import anyio
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from nearkit.cluster.options import ClusterOptions
from nearkit_client.errors import Unavailable

log = logging.getLogger(__name__)

Listener = Callable[[Msg], Awaitable[None]]
# Timeouts count heartbeats and not seconds, so that a process that was paused does not time out its peers
# when it resumes.
TIMEOUT_BEATS = 15
# Beats without a connection before making a new one; the library's own reconnection can hang.
_STUCK_BEATS = 3
_CONNECT_SECONDS = 5
_FLUSH_SECONDS = 1.0  # how long a sender waits on a full buffer; its message stays queued
_PIECE_BYTES = 1 << 20
_PIECE_SECONDS = 10.0
# The sender, its cluster id, the key for fetching further pieces, and the message's size.
_FRAME = struct.Struct("<16s16sQQ")


class Lost(Exception):
    """The rest of a message could not be fetched, or it is from another cluster."""


@dataclass
class _Outgoing:
    """A long message whose remaining pieces the receiver has yet to fetch."""

    message: bytes
    beats: int = 0


class Link:
    """The receiver fetches a long message piece by piece, so that no sender overflows NATS's buffers."""

    def __init__(self, options: ClusterOptions, prefix: str, cluster: str) -> None:
        self.node, self.prefix, self._cluster = secrets.token_hex(8), prefix, cluster
        self._options, self._client = options, Client()
        self._listeners: list[tuple[str, str, Listener]] = [
            (self.of(self.node, "piece"), "", self._send_piece)
        ]
        self._subscriptions: list[Subscription] = []
        self._subscribing = asyncio.Lock()
        self._outgoing: dict[int, _Outgoing] = {}
        self._keys = itertools.count()
        self._last_error, self._absent_beats = "", 0

    def of(self, node: str, topic: str) -> str:
        return f"{self.prefix}.node.{node}.{topic}"

    def of_shard(self, shard: int | str, topic: str) -> str:
        return f"{self.prefix}.{self._cluster}.shard.{shard}.{topic}"

    @property
    def connected(self) -> bool:
        return self._client.is_connected

    async def connect(self) -> None:
        client = Client()
        try:
            with anyio.fail_after(_CONNECT_SECONDS):
                await client.connect(
                    self._options.nats_urls,
                    name="nearkit",
                    tls=self._options.nats_tls(),
                    error_cb=self._log_error,
                    reconnected_cb=self._reconnected,
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=0.2,  # type: ignore[arg-type]
                    ping_interval=3,
                    flush_timeout=_FLUSH_SECONDS,
                    inbox_prefix=f"{self.prefix}.inbox",
                    **self._options.nats_login(),  # type: ignore[arg-type]
                )
        except (OSError, nats.errors.Error) as error:
            raise Unavailable(f"NATS is not available: {self._last_error or _reason(error)}") from None
        async with self._subscribing:
            self._client, self._last_error, self._subscriptions = client, "", []
            for subject, queue, listener in list(self._listeners):
                await self._subscribe(subject, queue, listener)

    async def _subscribe(self, subject: str, queue: str, listener: Listener) -> None:
        with suppress(nats.errors.ConnectionClosedError):  # `connect` will subscribe on the next connection
            self._subscriptions.append(await self._client.subscribe(subject, queue, listener))

    async def move(self, cluster: str) -> None:
        """Subscribe to the shard subjects of a new cluster id. Node subjects stay, so open calls go on."""
        if cluster == self._cluster:
            return
        async with self._subscribing:
            old, new, self._cluster = f".{self._cluster}.", f".{cluster}.", cluster
            for left in [one for one in self._subscriptions if old in one.subject]:
                self._subscriptions.remove(left)
                with suppress(nats.errors.Error):
                    await left.unsubscribe()
            for place, (subject, queue, listener) in enumerate(self._listeners):
                if old in subject:
                    self._listeners[place] = moved = subject.replace(old, new), queue, listener
                    await self._subscribe(*moved)

    async def _log_error(self, error: Exception) -> None:
        if (reason := _reason(error)) != self._last_error:
            self._last_error = reason
            log.warning("NATS: %s", reason)

    async def _reconnected(self) -> None:
        self._last_error = ""
        log.info("NATS is back")

    async def listen(self, subject: str, listener: Listener, queue: str = "") -> None:
        self._listeners.append((subject, queue, listener))
        await self._subscribe(subject, queue, listener)

    async def publish(self, subject: str, payload: bytes, reply: str = "") -> None:
        """Drops the message while NATS is unreachable. Callers detect the loss and send again."""
        if self.connected:
            await self._client.publish(subject, payload, reply)

    @property
    def _piece(self) -> int:
        return min(self._client.max_payload, _PIECE_BYTES) - _FRAME.size

    async def send(self, subject: str, message: bytes, reply: str = "") -> None:
        key = next(self._keys)
        if len(message) > self._piece:
            self._outgoing[key] = _Outgoing(message)
        frame = _FRAME.pack(self.node.encode(), self._cluster.encode(), key, len(message))
        await self.publish(subject, frame + message[: self._piece], reply)

    async def receive(self, first: Msg) -> tuple[str, bytearray]:
        """The sending node and its whole message, given the first piece. Raises `Lost`."""
        sender, cluster, key, size = _FRAME.unpack_from(first.data)
        # The cluster id has just changed, and only one side knows.
        if cluster.rstrip(b"\0") != self._cluster.encode():
            raise Lost
        message, subject = bytearray(first.data[_FRAME.size :]), self.of(sender.decode(), "piece")
        while len(message) < size:
            try:
                piece = await self._client.request(subject, b"%d %d" % (key, len(message)), _PIECE_SECONDS)
            except nats.errors.Error:
                raise Lost from None
            if not piece.data:
                raise Lost
            message += piece.data
        return sender.decode(), message

    async def _send_piece(self, asked: Msg) -> None:
        key, start = map(int, asked.data.split())
        piece = b""
        if outgoing := self._outgoing.get(key):
            piece, outgoing.beats = outgoing.message[start : start + self._piece], 0
            if start + len(piece) == len(outgoing.message):
                del self._outgoing[key]
        await self.publish(asked.reply, piece)

    async def beat(self) -> None:
        """Called at each heartbeat: drop abandoned messages, and replace a connection that is stuck."""
        for key, outgoing in list(self._outgoing.items()):
            outgoing.beats += 1
            if outgoing.beats > TIMEOUT_BEATS:
                del self._outgoing[key]
        self._absent_beats = 0 if self.connected else self._absent_beats + 1
        if self._absent_beats > _STUCK_BEATS:  # the library may be waiting to flush to a silent server
            await self.close()
        if self._client.is_closed:  # the library also gives up after some of the server's errors
            with suppress(Unavailable):
                await self.connect()
                await self._reconnected()

    async def close(self) -> None:
        """Guarded, since on a stuck connection the library hangs or raises a stray `CancelledError`."""
        with anyio.move_on_after(_FLUSH_SECONDS):
            await asyncio.gather(self._client.close(), return_exceptions=True)


def _reason(error: Exception) -> str:
    return str(error).removeprefix("nats: ") or "it does not answer"
