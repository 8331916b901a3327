"""Writes: one transaction in the record, whichever shards the items belong to. Replicas then follow."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from nearkit.cluster.rounds import Round, Shards, Shared, Torn
from nearkit.cluster.tasks import fields_of
from nearkit.engine.view import View
from nearkit.engine.writing import WRITES, Write
from nearkit.filters.language import parse
from nearkit.kernels.workers import Halt
from nearkit.models.requests import Delete, Upsert
from nearkit.storage.ids import encode_ids
from nearkit.storage.record import Changes, Head, Raced

Resolved = tuple[list[Changes], dict[str, int]]
_NO_VIEW = cast(View, None)  # a blind write looks at none


def write(shards: Shards, shared: Shared, head: Head, operation: str, request: Any) -> dict[str, int]:
    if not isinstance(request, Upsert):
        WRITES[operation](shared.space, request)  # only what is sound is sent on
        return _commit(shards, shared, head, lambda round: _resolved(round, operation, request))
    blind = WRITES[operation](shared.space, request.model_copy(update={"replace": None}))
    if request.replace is None:
        return shared.queue.submit(blind, lambda writes: _commit_blind(shared, writes))
    parse(request.replace, "replace", writing=True)
    changes, reply = blind.resolve(_NO_VIEW)

    def replace(round: Round) -> Resolved:
        (steps, _), own = _resolved(round, "delete", Delete(filter=request.replace)), set(changes.ids)
        changes.deleted = [name for step in steps for name in step.deleted if name not in own]
        return [changes], reply

    return _commit(shards, shared, head, replace)


def _commit_blind(shared: Shared, writes: list[Write]) -> list[dict[str, int]]:
    steps, replies = zip(*(write.resolve(_NO_VIEW) for write in writes), strict=True)
    with shared.writers:
        shared.record.commit(steps)
    return list(replies)


def _resolved(round: Round, operation: str, request: Delete) -> Resolved:
    fields = fields_of(request)
    asks = dict.fromkeys(range(round.shards.count), fields)
    if ids := request.ids:
        places = round.places_by_shard(encode_ids(ids, str))
        asks = {shard: fields | {"ids": [ids[at] for at in some]} for shard, some in places.items()}
    arguments = {shard: {"operation": operation, "fields": given} for shard, given in asks.items()}
    steps, replies = zip(*round.ask("resolve", arguments).values(), strict=True)
    return list(steps), {name: sum(reply[name] for reply in replies) for name in replies[0]}


def _commit(
    shards: Shards, shared: Shared, head: Head, resolve: Callable[[Round], Resolved]
) -> dict[str, int]:
    """Commit what the shards work out at one seq, if nothing was committed since."""
    with suppress(Torn, Raced):
        round = Round(shards, shared, head, Halt())
        steps, reply = resolve(round)
        if any(step.ids or step.deleted or step.updated for step in steps):
            with shared.lock, shared.writers:
                shared.record.commit(steps, after=round.seq)
        return reply
    while True:  # others write too, and could do so every time, so now they wait
        with suppress(Torn, Raced), shared.turn() as record:
            round = Round(shards, shared, record.head(), Halt())
            steps, reply = resolve(round)
            record.commit(steps, after=round.seq)
            return reply
