"""Single searches that are known to be quick. Those that wait with the same options are answered together."""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from nearkit.api.lanes import Lanes
from nearkit.api.rendering import Rendered, each_result, refusal, render
from nearkit.engine.backend import Backend
from nearkit.kernels.workers import Halt, available_cores
from nearkit.models.requests import Search, SearchBatch
from nearkit_client.errors import NearkitError

QUICK_SECONDS = 0.02  # the most for a search to count as quick, and for a group of them
_LOOP_SECONDS = 0.005  # the most that searches may keep the loop in one of its turns
_HOP_SECONDS = 0.001  # going to a thread and back would add a good part of this
_MOST_TOGETHER = 64
_MOST_TURNS = 3
_MOST_HITS_ON_LOOP = 100


class _Waiting(NamedTuple):
    request: Search
    reply: asyncio.Future[Rendered]


@dataclass
class _Queue:
    name: str
    options: dict[str, Any]
    seconds: float  # what one search takes
    light: bool  # whether the reply is small as well
    waiting: list[_Waiting] = field(default_factory=list)
    runners: int = 0

    def take(self) -> list[_Waiting]:
        size = max(1, min(_MOST_TOGETHER, int(QUICK_SECONDS / max(self.seconds, 1e-9))))
        group, self.waiting = self.waiting[:size], self.waiting[size:]
        return group


class QuickSearches:
    def __init__(self, backend: Backend, lanes: Lanes, count_shared: Callable[[int], None]) -> None:
        self._backend, self._lanes = backend, lanes
        self._queues: dict[str, _Queue] = {}
        self._runners: set[asyncio.Task[None]] = set()
        self._most_runners = available_cores()
        self._never = Halt()
        self._arrived = 0  # since the last dispatch
        self._count_shared = count_shared

    def submit(self, name: str, fields: dict[str, Any], request: Search, seconds: float) -> Any:
        """A future of the rendered reply. `fields` is the parsed body, and is used up."""
        fields.pop("query", None)
        fields.pop("id", None)
        key = f"{name} {request.id is None} {fields!r}"  # unlike ==, repr tells true from 1
        if (queue := self._queues.get(key)) is None:
            hits = request.wanted * (request.group_size or 1)
            light = hits <= _MOST_HITS_ON_LOOP and "value" not in (request.include or ())
            queue = self._queues[key] = _Queue(name, fields, seconds, light)
        loop = asyncio.get_running_loop()
        reply = loop.create_future()
        queue.seconds = seconds
        queue.waiting.append(_Waiting(request, reply))
        self._arrived += 1
        if self._arrived == 1:
            loop.call_soon(self._gather, 1, _MOST_TURNS)
        return reply

    def _gather(self, seen: int, turns: int) -> None:
        """While each turn of the loop brings more searches, let it turn. A lone search never waits."""
        if self._arrived > seen and turns:
            asyncio.get_running_loop().call_soon(self._gather, self._arrived, turns - 1)
        else:
            self._dispatch()

    def _dispatch(self) -> None:
        self._arrived = 0
        allowance = _LOOP_SECONDS
        for key, queue in list(self._queues.items()):
            total = queue.seconds * len(queue.waiting)
            if queue.light and queue.seconds <= _HOP_SECONDS and total <= allowance:
                allowance -= total
                while group := queue.take():
                    try:
                        _deliver(group, self._answer(queue, group, self._never))
                    except Exception as error:
                        _fail(group, error)
            elif queue.waiting and queue.runners < self._most_runners:
                queue.runners += 1
                runner = asyncio.create_task(self._run(key, queue))
                self._runners.add(runner)
                runner.add_done_callback(self._runners.discard)
            if not queue.runners:
                del self._queues[key]

    async def _run(self, key: str, queue: _Queue) -> None:
        while group := queue.take():
            work = functools.partial(self._answer, queue, group)
            try:
                _deliver(group, await self._lanes.read(self._lanes.quick, queue.name, work, None))
            except Exception as error:
                _fail(group, error)
        queue.runners -= 1
        if not queue.runners:
            del self._queues[key]

    def _answer(self, queue: _Queue, group: list[_Waiting], halt: Halt) -> list[Rendered]:
        requests = [waiting.request for waiting in group]
        if len(requests) > 1:
            column: dict[str, Any]
            if requests[0].id is None:
                column = {"queries": [request.query for request in requests]}
            else:
                column = {"ids": [request.id for request in requests]}
            try:
                batch = SearchBatch.parse(queue.options | column)
                answers = self._backend.run(queue.name, "search/batch", batch, halt)
            except NearkitError:
                pass  # asked one by one, only the bad ones fail, each with its own message
            else:
                self._count_shared(len(requests))
                return [Rendered(orjson.dumps(result)) for result in each_result(answers, batch.packed)]
        return [self._answer_one(queue.name, request, halt) for request in requests]

    def _answer_one(self, name: str, request: Search, halt: Halt) -> Rendered:
        try:
            return render(self._backend.run(name, "search", request, halt), request)
        except NearkitError as error:
            return refusal(error)


def _deliver(group: list[_Waiting], replies: list[Rendered]) -> None:
    for waiting, reply in zip(group, replies, strict=True):
        if not waiting.reply.done():
            waiting.reply.set_result(reply)


def _fail(group: list[_Waiting], error: Exception) -> None:
    for waiting in group:
        if not waiting.reply.done():
            waiting.reply.set_exception(error)
