"""From a write request to the changes that it makes."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from nearkit import limits
from nearkit.engine.view import View
from nearkit.filters.language import parse
from nearkit.filters.payloads import encode_payloads, patched
from nearkit.kernels import bitset
from nearkit.kernels.blobs import Blobs
from nearkit.models.requests import Delete, Update, Upsert
from nearkit.spaces.numbers import as_sequence
from nearkit.spaces.space import Space
from nearkit.storage.ids import decode_id, encode_ids
from nearkit.storage.record import Changes
from nearkit_client.errors import Invalid, TooLarge

_NO_VALUES = Blobs.of([])
_GROUP_BYTES = 8 << 20


class Write(NamedTuple):
    """A checked request. `resolve` gives its changes to the items as they then are, and its reply."""

    resolve: Callable[[View], tuple[Changes, dict[str, int]]]
    values: Blobs = _NO_VALUES
    blind: bool = False  # whether `resolve` ignores the view, so that it can share a commit with others


Queued = tuple[Write, Future[dict[str, int]]]


class WriteQueue:
    """Whoever holds the lock commits for all who wait."""

    def __init__(self, lock: threading.Lock) -> None:
        self._lock = lock
        self._queue: deque[Queued] = deque()

    def submit(self, write: Write, commit: Callable[[list[Write]], list[dict[str, int]]]) -> dict[str, int]:
        reply: Future[dict[str, int]] = Future()
        self._queue.append((write, reply))
        with self._lock:
            while not reply.done():
                group = self._next_group()
                try:
                    replies = commit([write for write, _ in group])
                except BaseException as error:
                    for _, waiter in group:
                        waiter.set_exception(error)
                else:
                    for (_, waiter), result in zip(group, replies, strict=True):
                        waiter.set_result(result)
        return reply.result()

    def _next_group(self) -> list[Queued]:
        group, size = [self._queue.popleft()], 0
        while self._queue and group[0][0].blind and self._queue[0][0].blind:
            if (size := size + len(self._queue[0][0].values.data)) > _GROUP_BYTES:
                break
            group.append(self._queue.popleft())
        return group


def upsert(space: Space, request: Upsert) -> Write:
    ids, values, payloads = request.columns()
    labels = ["ids[{}]", "values[{}]", "payloads[{}]"]
    if request.items is not None:
        labels = ["items[{}].id", "items[{}].value", "items[{}].payload"]
    values = as_sequence(values, "values")
    if len(values) != len(ids):
        raise Invalid(f"values: {len(values)} values for {len(ids)} ids")
    encoded_ids = encode_ids(ids, labels[0].format)
    if len(own := set(encoded_ids)) < len(ids):
        first_places = {name: i for i, name in reversed(list(enumerate(encoded_ids)))}
        again = next(i for i, name in enumerate(encoded_ids) if first_places[name] != i)
        raise Invalid(f"{labels[0].format(again)}: the id {ids[again]!r} is given twice; send each item once")
    replaced = None if request.replace is None else parse(request.replace, "replace", writing=True)
    blobs = space.encode(values, labels[1].format)
    texts = [b""] * len(ids) if payloads is None else encode_payloads(payloads, labels[2].format)
    parts = blobs.views()

    def resolve(view: View) -> tuple[Changes, dict[str, int]]:
        changes = Changes(ids=encoded_ids, values=parts, payloads=texts)
        if replaced is not None:
            matching = view.ids.take(bitset.members(view.select(replaced).allowed)).tolist()
            changes.deleted = [name for name in matching if name not in own]
        return changes, {"upserted": len(ids)}

    return Write(resolve, blobs, blind=replaced is None)


def _targets(request: Delete) -> Callable[[View], np.ndarray]:
    ids = None if request.ids is None else encode_ids(request.ids, "ids[{}]".format)
    condition = None if request.filter is None else parse(request.filter, writing=True)

    def slots_in(view: View) -> np.ndarray:
        allowed = view.select(condition).allowed
        if ids is None:
            return bitset.members(allowed)
        slots = np.unique(view.find(ids))
        slots = slots[slots >= 0]
        return slots[allowed[slots >> 3] >> (slots & 7) & 1 == 1]

    return slots_in


def delete(space: Space, request: Delete) -> Write:
    slots_in = _targets(request)

    def resolve(view: View) -> tuple[Changes, dict[str, int]]:
        ids = view.ids.take(slots_in(view)).tolist()
        return Changes(deleted=ids), {"deleted": len(ids)}

    return Write(resolve)


def update(space: Space, request: Update) -> Write:
    slots_in, assigned, removed = _targets(request), request.set or {}, request.unset or []
    patched(b"", assigned, removed, "set")  # a bad change is refused even if no item matches

    def resolve(view: View) -> tuple[Changes, dict[str, int]]:
        slots, changes, growth = slots_in(view), Changes(), 0
        for name, old in zip(view.ids.take(slots).tolist(), view.payloads_of(slots).tolist(), strict=True):
            new = patched(old, assigned, removed, f"the payload of {decode_id(name)!r}")
            if (growth := growth + len(new) - len(old)) > limits.REPLY_BYTES:
                raise TooLarge(
                    f"set: would add over {limits.REPLY_BYTES >> 20} MiB to the payloads in one write; "
                    "use a narrower filter"
                )
            if new != old:
                changes.updated.append(name)
                changes.updated_payloads.append(new)
        return changes, {"updated": len(slots)}

    return Write(resolve)


WRITES: dict[str, Callable[..., Write]] = {"upsert": upsert, "delete": delete, "update": update}
