"""Answering a route: admit, read, work in the right place, reply, count."""

import time
import traceback
from contextlib import nullcontext

import structlog
from starlette.types import Receive, Scope, Send

from nearkit.api.access import Headers
from nearkit.api.bodies import SMALL_BYTES, Budget, Exchange, Hangup, parse
from nearkit.api.lanes import Lanes
from nearkit.api.metrics import Metrics
from nearkit.api.options import Options
from nearkit.api.rendering import Rendered, problem, refusal
from nearkit.api.routes import Route
from nearkit.api.searches import QuickSearches, kind_of
from nearkit.engine.backend import Backend
from nearkit.kernels.workers import Halt
from nearkit.models.requests import Search
from nearkit_client.errors import Busy, Invalid, NearkitError

MOST_REQUESTS = 2048
_SMALL_READS = ("search", "get", "scroll", "count", "distance")
_SLOW_SECONDS = 5.0
HUNG_UP = 499  # never sent; the status by which logs and metrics commonly know it
log = structlog.get_logger(__name__)


def explain_failure(error: Exception) -> Rendered:
    if isinstance(error, NearkitError):
        return refusal(error)
    log.error("request failed", exc_info=error)
    if isinstance(error, MemoryError):
        return refusal(Busy("the server is short of memory; try again shortly, with less at a time"))
    return problem(500, "internal", "a fault in nearkit; the server's log has the cause")


class Handler:
    def __init__(self, backend: Backend, options: Options) -> None:
        self.backend = backend
        self.keyed = options.keyed
        self.budget = Budget()
        self.lanes = Lanes(options.timeout)
        self._in_flight = 0
        self._log_all = options.log_level == "debug"
        self.metrics = Metrics(backend)
        self.metrics.watch("requests_in_flight", "Requests being answered", lambda: self._in_flight)
        self.metrics.watch("bytes_in_flight", "Bytes of large bodies held", lambda: self.budget.held)
        self.metrics.watch(
            "work_in_flight",
            "Requests on a thread, or waiting for one",
            lambda: sum(lane.load for lane in self.lanes.all if lane is not self.lanes.status),
        )
        self._searches = QuickSearches(backend, self.lanes, self.metrics.shared_searches.inc)

    async def handle(
        self, route: Route, name: str, scope: Scope, headers: Headers, receive: Receive, send: Send
    ) -> None:
        start, status = time.perf_counter(), HUNG_UP
        exchange = Exchange(self.budget, receive, send)
        self._in_flight += 1
        try:
            try:
                if self._in_flight > MOST_REQUESTS:
                    raise Busy("the server has too many requests in flight; try again shortly")
                if scope["query_string"]:
                    raise Invalid("the address takes no parameters after '?'; fields go in the JSON body")
                body = await exchange.read(int(headers.get(b"content-length", 0)))
                reply = await self._answer(route, name, body, exchange)
            except Hangup:
                return
            except Exception as error:
                reply = explain_failure(error)
                traceback.clear_frames(error.__traceback__)  # they hold the body, perhaps in a cycle
            status = reply.status
            await exchange.write(reply)
        finally:
            self._in_flight -= 1
            exchange.release()
            seconds = time.perf_counter() - start
            self.metrics.observe(route.label, status, seconds)
            if self._log_all or seconds > _SLOW_SECONDS or status > 503:
                log.info("request", operation=route.label, collection=name, status=status, seconds=seconds)

    async def _answer(self, route: Route, name: str, body: bytes, exchange: Exchange) -> Rendered:
        small, request, kind = len(body) <= SMALL_BYTES, None, None
        if small:
            fields = parse(body)
            request = route.request.parse(fields)
            if self.budget.overdrawn and route.method == "POST" and not route.writes:
                await self.budget.take(0)  # its reply may be large, and too many such are unread
            if type(request) is Search:
                options = {field: part for field, part in fields.items() if field not in ("query", "id")}
                kind = kind_of(name, options, request, len(body))
                if reply := await self._searches.answer(kind, name, options, request):
                    return reply

        def work(halt: Halt) -> Rendered:
            with self._searches.timing(kind) if kind else nullcontext():
                return route.work(self.backend, name, request or route.request.parse(parse(body)), halt)

        lanes = self.lanes
        if route.writes:
            # A write is never stopped: its caller would not know how far it got.
            return await lanes.writes.run(name, lambda: work(Halt()))
        if route.method == "GET":
            return await lanes.read(lanes.status, name, work, exchange.receive)
        lane = lanes.reads if small and route.label in _SMALL_READS else lanes.bulk
        return await lanes.read(lane, name, work, exchange.receive)
