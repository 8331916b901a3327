"""Receiving and sending bodies, within a bound on the bytes in flight."""

import asyncio
import codecs
import gc
from typing import Any

from pydantic_core import from_json
from starlette.types import Receive, Send

from nearkit import limits
from nearkit.api.rendering import Rendered
from nearkit_client.errors import Busy, Invalid, TooLarge

SMALL_BYTES = 64 << 10  # up to here a body is parsed on the loop, and only the count of requests bounds it
BUDGET_BYTES = 2 * limits.BODY_BYTES
_ROOM_SECONDS = 5.0  # waiting for room is cheaper for both sides than sending a large body again
_PIECE_BYTES = 1 << 20


class Hangup(Exception):
    """The caller has gone, so there is nobody to answer."""


def parse(body: bytes) -> Any:
    """NaN and infinities are let through, for the check of their field to name the item."""
    # The parser keeps the GIL. With many small lists, most of that time went to looking for cycles in them.
    gc.disable()
    try:
        return from_json(
            body.removeprefix(codecs.BOM_UTF8) or b"{}", allow_inf_nan=True, cache_strings="keys"
        )
    except ValueError as error:
        reason = str(error)
    finally:
        gc.enable()
    if "recursion" in reason:
        raise Invalid(f"body: is nested too deeply; the limit is {limits.NESTING} levels")
    if "hex escape" in reason or "surrogate" in reason:
        raise Invalid(f"body: a string holds a lone surrogate, which is not Unicode text ({reason})")
    raise Invalid(f"body: is not JSON in UTF-8: {reason}")


class Budget:
    """The bytes of the large requests and replies in flight."""

    def __init__(self) -> None:
        self.held = 0
        self._freed = asyncio.Event()

    @property
    def overdrawn(self) -> bool:
        return self.held > BUDGET_BYTES

    async def take(self, size: int) -> None:
        try:
            async with asyncio.timeout(_ROOM_SECONDS):
                while self.held + size > BUDGET_BYTES:
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            raise Busy("the server has too many large bodies in flight; try again shortly") from None
        self.held += size

    def give_back(self, size: int) -> None:
        self.held -= size
        self._freed.set()


class Exchange:
    """One request's connection, and its share of the budget."""

    __slots__ = ("_budget", "_held", "_send", "receive")

    def __init__(self, budget: Budget, receive: Receive, send: Send) -> None:
        self._budget, self._held = budget, 0
        self.receive, self._send = receive, send

    async def _hold(self, size: int) -> None:
        if size > limits.BODY_BYTES:
            raise TooLarge(f"body: is over the limit of {limits.BODY_BYTES >> 20} MiB; send it in parts")
        if size > max(SMALL_BYTES, self._held):
            await self._budget.take(size - self._held)
            self._held = size

    async def read(self, declared: int) -> bytes:
        """`declared` is the Content-Length, or 0: a chunked body is held to the limits as it arrives."""
        if declared > SMALL_BYTES:
            await self._hold(declared)
        pieces, size = [], 0
        while True:
            message = await self.receive()
            if message["type"] != "http.request":
                raise Hangup
            pieces.append(message["body"])
            size += len(message["body"])
            if size > SMALL_BYTES:
                await self._hold(size)
            if not message["more_body"]:
                return b"".join(pieces)

    async def write(self, reply: Rendered) -> None:
        body, status, headers = reply
        length = (b"content-length", b"%d" % len(body))
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
        if len(body) <= SMALL_BYTES:
            return await self._send({"type": "http.response.body", "body": body})
        # It is in memory already, so it can't be refused; it makes later requests wait instead.
        self._budget.held += len(body)
        self._held += len(body)
        for start in range(0, len(body), _PIECE_BYTES):
            piece = body[start : start + _PIECE_BYTES]
            await self._send({"type": "http.response.body", "body": piece, "more_body": True})
        await self._send({"type": "http.response.body", "body": b""})

    def release(self) -> None:
        if self._held:
            self._budget.give_back(self._held)
            self._held = 0
