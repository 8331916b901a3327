"""The items of one generation. Slots are append-only: an overwrite is a delete and a new slot."""

from pathlib import Path
from typing import Any

import numpy as np

from nearkit.engine.probes import Probes
from nearkit.engine.view import View
from nearkit.filters.columns import Columns
from nearkit.kernels import bitset
from nearkit.kernels.blobs import NO_OFFSETS, Blobs
from nearkit.kernels.jit import I32
from nearkit.kernels.memory import with_room
from nearkit.kernels.workers import Halt
from nearkit.spaces.sketch import Arrays
from nearkit.spaces.space import Space
from nearkit.storage.arena import Arena
from nearkit.storage.id_table import IdTable, enter
from nearkit.storage.ids import INTEGER, INTEGER_WIDTH
from nearkit.storage.record import Changes

_COPY_BYTES = 16 << 20


class Items:
    """One writer goes through `stage`, `apply` and `publish`; readers take `view`.

    Only staging can fail, and it can be undone, so it comes before the commit to the record.
    """

    def __init__(self, directory: Path, space: Space) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.space = directory, space
        self._values = Arena(directory / "values", space.width)
        self._ids, self._payloads = Arena(directory / "ids"), Arena(directory / "payloads")
        self._count = self._payload_count = self._longest = self._turnover = self._garbage = 0
        self._integer_ids = True
        self._versions: I32 | None = None
        self._alive = bitset.empty(0)
        self._table = IdTable.over(self._id_blobs(), 0)
        self._columns = Columns()
        self._probes = Probes(space, self._values.blobs(0), 0)
        self._retired: list[list[None]] = []
        self._versions_shared = False
        self.publish(0)

    def _id_blobs(self) -> Blobs:
        ids = self._ids.blobs(self._count)
        return Blobs(ids.data, NO_OFFSETS, INTEGER_WIDTH, ids.length) if self._integer_ids else ids

    def stage(self, steps: list[Changes], values: list[Blobs]) -> None:
        try:
            for step, blobs in zip(steps, values, strict=True):
                self._values.append(blobs)
                self._ids.append(Blobs.of(step.ids))
                self._payloads.append(Blobs.of(step.payloads + step.updated_payloads))
        except BaseException:
            self.unstage()
            raise

    def unstage(self) -> None:
        self._values.cut(self._count)
        self._ids.cut(self._count)
        self._payloads.cut(self._payload_count)

    def apply(self, step: Changes) -> None:
        """Take up a staged step, unseen by readers until `publish`."""
        self._discard(self._add_slots(len(step.ids)))
        if step.deleted:
            gone = self._find(step.deleted)
            gone = gone[gone >= 0]
            np.bitwise_and.at(self._alive, gone >> 3, (~(1 << (gone & 7))).astype(np.uint8))
            self._turnover += len(gone)
            self._discard(gone)
        if step.updated:
            if self._versions is None:
                self._versions = np.arange(self._count, dtype=np.int32)
            elif self._versions_shared:
                self._versions = self._versions.copy()
            self._versions_shared = False
            slots = self._find(step.updated)
            self._discard_payloads(slots[slots >= 0])
            self._versions[slots[slots >= 0]] = self._payload_count + np.flatnonzero(slots >= 0)
            self._payload_count += len(slots)

    def _discard(self, slots: np.ndarray) -> None:
        if len(slots):
            self._garbage += int(self._values.blobs(self._count).sizes_of(slots).sum())
            self._discard_payloads(slots)

    def _discard_payloads(self, slots: np.ndarray) -> None:
        versions = slots if self._versions is None else self._versions[slots]
        self._garbage += int(self._payloads.blobs(self._payload_count).sizes_of(versions).sum())

    def _find(self, ids: list[bytes]) -> I32:
        return self._table.find(self._id_blobs(), self._alive, ids)

    def _add_slots(self, added: int) -> I32:
        """Returns the slots that were overwritten."""
        first, last = self._count, self._count + added
        if last > len(self._table.previous):
            self._table = IdTable.over(self._id_blobs(), last)
        alive = bitset.empty(last)  # views keep the old one
        alive[: len(self._alive)] = self._alive
        new = bitset.from_mask(np.arange(first // 64 * 64, last) >= first)
        alive[first // 64 * 8 :] |= new
        if self._versions is not None:
            self._versions = with_room(self._versions, last)
            self._versions[first:last] = np.arange(self._payload_count, self._payload_count + added)
        ids = self._ids.blobs(last)
        self._integer_ids &= bool((ids.data[ids.offsets[first:last]] == INTEGER[0]).all())
        self._longest = max(self._longest, self._values.blobs(last).span(first, last).longest())
        self._count, self._alive = last, alive
        self._payload_count += added
        self._turnover += added
        overwritten = np.empty(added, np.int32)
        return overwritten[: enter(self._table, self._id_blobs(), first, alive, overwritten)]

    def publish(self, seq: int) -> None:
        """Make all that was applied visible at once."""
        values = self._values.blobs(self._count)
        if not self._probes.fit(values, self._longest):
            self._retired.append(self._probes.readers)
            self._probes = Probes(self.space, values, self._longest)
        self._versions_shared = True
        self.view = View(
            seq=seq,
            values=values,
            ids=self._id_blobs(),
            payloads=self._payloads.blobs(self._payload_count),
            versions=None if self._versions is None else self._versions[: self._count],
            alive=self._alive,
            live=bitset.size(self._alive),
            longest=self._longest,
            turnover=self._turnover,
            garbage_bytes=self._garbage,
            table=self._table,
            columns=self._columns,
            probes=self._probes,
        )

    def pin(self) -> View:
        """The current view, for a search, which must `unpin` it."""
        while True:
            view = self.view
            view.probes.readers.append(None)
            if self.view.probes is view.probes:
                return view
            view.unpin()

    @property
    def has_stale_readers(self) -> bool:
        """Whether a search is under way that could not follow an index to the newest slots."""
        return any(self._retired)

    def copy_live(self, view: View, kept: I32, halt: Halt) -> None:
        """Fill new items with these slots of another generation."""
        sizes = view.values.sizes_of(kept) + view.payloads.sizes_of(view.versions_of(kept))
        pieces = np.cumsum(sizes + 64) // _COPY_BYTES
        for slots in np.split(kept, np.flatnonzero(np.diff(pieces)) + 1):
            halt.check()
            self._values.append(view.values.take(slots))
            self._ids.append(view.ids.take(slots))
            self._payloads.append(view.payloads_of(slots))
        self._add_slots(len(kept))
        self._turnover = view.turnover
        self.publish(view.seq)

    def seal(self, view: View) -> tuple[dict[str, Any], Arrays]:
        facts = {
            "seq": view.seq,
            "turnover": view.turnover,
            "garbage": view.garbage_bytes,
            "values": self._values.seal(view.count),
            "ids": self._ids.seal(view.count),
            "payloads": self._payloads.seal(view.payloads.length),
        }
        return facts, {"alive": view.alive} | ({} if view.versions is None else {"versions": view.versions})

    def reopen(self, facts: dict[str, Any], arrays: Arrays) -> None:
        self._values.reopen(*facts["values"])
        self._ids.reopen(*facts["ids"])
        self._payloads.reopen(*facts["payloads"])
        self._add_slots(self._values.length)
        self._payload_count = self._payloads.length
        self._turnover, self._garbage = facts["turnover"], facts["garbage"]
        self._alive, self._versions = arrays["alive"], arrays.get("versions")
        self.publish(facts["seq"])

    @property
    def memory_bytes(self) -> int:
        view = self.view
        versions = 0 if view.versions is None else view.versions.nbytes
        table = view.table.cells.nbytes + 4 * view.count
        return view.alive.nbytes + table + versions + view.columns.memory_bytes
