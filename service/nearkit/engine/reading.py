"""Reading items from a view: `get`, `scroll` and `count`, and what a reply includes of an item."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkit import limits
from nearkit.engine.view import View
from nearkit.filters.language import Filter, parse
from nearkit.filters.payloads import load_payload, project, value_at
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import I32
from nearkit.kernels.workers import Halt
from nearkit.models.requests import Count, Get, Scroll
from nearkit.spaces.space import Space
from nearkit.storage.id_order import IdOrder
from nearkit.storage.ids import INTEGER, STRING, decode_ids, encode_ids
from nearkit_client.errors import Invalid, TooLarge


def condition_of(raw: dict[str, Any] | None) -> Filter | None:
    return parse(raw) if raw else None


def slots_of(view: View, ids: Sequence[int | str]) -> I32:
    return view.find(encode_ids(ids, "ids[{}]".format))


class _Texts(Sequence[bytes]):
    """Blobs as a sequence, so that a large batch makes no object per hit."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def __len__(self) -> int:
        return self._blobs.length

    def __iter__(self) -> Any:
        return iter(self._blobs.tolist())

    def __getitem__(self, at: Any) -> Any:
        chosen = range(len(self))[at]
        if isinstance(chosen, int):
            return self._blobs.at(chosen).tobytes()
        return self._blobs.take(np.array(chosen, np.int64)).tolist()


def check_size(blobs: Blobs, which: np.ndarray, longest: int, what: str) -> None:
    if len(which) * longest > limits.REPLY_BYTES and blobs.sizes_of(which).sum() > limits.REPLY_BYTES:
        raise TooLarge(
            f"the {what} asked for are over the limit of {limits.REPLY_BYTES >> 20} MiB per reply; "
            "ask for fewer items, or leave them out of include"
        )


def _each_payload(view: View, versions: np.ndarray, halt: Halt | None) -> Iterator[bytes]:
    for version in versions.tolist():
        if halt:
            halt.check()
        yield view.payloads.at(version).tobytes()


def check_groups_size(size: int) -> None:
    if size > limits.REPLY_BYTES:
        raise TooLarge(
            f"group_by: the hits' groups are over the limit of {limits.REPLY_BYTES >> 20} MiB per reply; "
            "send fewer queries, or group by a shorter field"
        )


def groups_of(view: View, slots: np.ndarray, path: str, halt: Halt) -> list[Any]:
    """Each slot's value at the path. An item that many queries hit is read once."""
    distinct, places = np.unique(view.versions_of(slots), return_inverse=True)
    groups = [value_at(load_payload(payload), path) for payload in _each_payload(view, distinct, halt)]
    check_groups_size(np.array([len(str(group)) for group in groups])[places].sum())
    return [groups[place] for place in places.tolist()]


class Included(NamedTuple):
    payload: bool
    paths: tuple[str, ...]  # if only parts of the payload are
    value: bool
    witness: bool

    @staticmethod
    def of(include: list[str] | None) -> "Included":
        if include is None:
            return _PAYLOAD
        paths = tuple(name.removeprefix("payload.") for name in include if name.startswith("payload."))
        whole = "payload" in include
        return Included(
            whole or bool(paths), () if whole else paths, "value" in include, "witness" in include
        )

    def payloads(self, view: View, slots: np.ndarray, halt: Halt | None = None) -> Sequence[bytes] | None:
        if not self.payload:
            return None
        if not view.payloads.start(view.payloads.length):
            return [b""] * len(slots)
        versions = view.versions_of(slots)
        if self.paths:
            paths = list(self.paths)
            distinct, places = np.unique(versions, return_inverse=True)
            projected = Blobs.of([project(payload, paths) for payload in _each_payload(view, distinct, halt)])
            check_size(projected, places, limits.PAYLOAD_BYTES, "payloads")
            return _Texts(projected.take(places))
        check_size(view.payloads, versions, limits.PAYLOAD_BYTES, "payloads")
        return _Texts(view.payloads.take(versions))

    def values(self, space: Space, view: View, slots: np.ndarray) -> list[Any] | None:
        if not self.value:
            return None
        check_size(view.values, slots, view.longest, "values")
        return [space.decode(view.values.at(slot)) for slot in slots.tolist()]

    def items(self, space: Space, view: View, slots: np.ndarray) -> list[dict[str, Any]]:
        columns = {"id": decode_ids(view.ids, slots).tolist()}
        if (values := self.values(space, view, slots)) is not None:
            columns["value"] = values
        if (payloads := self.payloads(view, slots)) is not None:
            columns["payload"] = list(map(load_payload, payloads))
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


_PAYLOAD = Included(True, (), False, False)


def get(space: Space, view: View, request: Get) -> dict[str, Any]:
    slots = slots_of(view, request.ids)
    included = Included.of(["value", "payload"] if request.include is None else request.include)
    return {"items": included.items(space, view, slots[slots >= 0])}


def count(view: View, request: Count) -> dict[str, Any]:
    return {"count": view.select(condition_of(request.filter)).matching}


def write_cursor(encoded_id: bytes) -> str:
    return base64.urlsafe_b64encode(encoded_id).decode()


def read_cursor(cursor: str | None) -> bytes:
    """The id to go on after; empty, which sorts before every id, for the first page."""
    if cursor is None:
        return b""
    try:
        after = base64.b64decode(cursor, b"-_", validate=True)
    except ValueError:
        after = b""
    if not after.startswith((INTEGER, STRING)):
        raise Invalid("cursor: is not one that an earlier page gave; leave it out to start again")
    return after


def scroll(space: Space, view: View, order: IdOrder, request: Scroll) -> dict[str, Any]:
    allowed, included = view.select(condition_of(request.filter)).allowed, Included.of(request.include)
    slots = order.page(view.ids, allowed, read_cursor(request.cursor), request.limit + 1)
    sizes = view.values.sizes_of(slots) * included.value
    sizes += view.payloads.sizes_of(view.versions_of(slots)) * included.payload
    # A page of large items ends early instead of being refused.
    page = slots[: min(request.limit, 1 + int(np.searchsorted(np.cumsum(sizes), limits.BODY_BYTES)))]
    cursor = write_cursor(view.ids.at(page[-1]).tobytes()) if len(page) < len(slots) else None
    return {"items": included.items(space, view, page), "cursor": cursor}
