"""From id to slot: a hash table that one thread adds to while others read older states of it."""

import secrets
from typing import NamedTuple

import numpy as np

from nearkit.kernels import bitset
from nearkit.kernels.bitset import has, remove
from nearkit.kernels.blobs import Blobs, compare_bytes, locate
from nearkit.kernels.jit import I32, U8, inlined, kernel
from nearkit.kernels.memory import zeros
from nearkit.kernels.native import array_at, publish


class IdTable(NamedTuple):
    """Slots are stored plus one, so that zero is none."""

    cells: I32  # the newest slot of an id
    previous: I32  # per slot, the one that had its id before
    seed: int  # random, so that no chosen set of ids can make the table slow

    @staticmethod
    def over(ids: Blobs, room: int) -> "IdTable":
        cells = max(16, 1 << (room * 3 // 2).bit_length())
        table = IdTable(zeros(cells, np.int32), zeros(cells * 2 // 3 + 1, np.int32), secrets.randbits(63))
        enter(table, ids, 0, bitset.empty(ids.length), np.empty(0, np.int32))
        return table

    def find(self, ids: Blobs, alive: U8, sought: list[bytes]) -> I32:
        """The live slot of each id among `ids`, or -1."""
        slots = np.empty(len(sought), np.int32)
        _find(self, ids, alive, Blobs.of(sought), slots)
        return slots


@inlined
def _cell(table: IdTable, ids: Blobs, count: int, address: int, size: int) -> tuple[int, int]:
    """Where this id is or would go, and its newest slot under `count`, or -1."""
    mixed = np.uint64(table.seed)
    for byte in array_at(address, size, np.uint8):
        mixed = (mixed ^ np.uint64(byte)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    cell = int(np.int64(mixed >> np.uint64(1))) & (len(table.cells) - 1)
    while table.cells[cell]:
        slot = table.cells[cell] - 1
        while slot >= count:
            slot = table.previous[slot] - 1
        if slot >= 0:
            other, other_size = locate(ids, slot)
            if compare_bytes(address, size, other, other_size) == 0:
                return cell, slot
        cell = (cell + 1) & (len(table.cells) - 1)
    return cell, -1


@kernel
def enter(table: IdTable, ids: Blobs, first: int, alive: U8, overwritten: I32) -> int:
    """Add the slots from `first` on. The live ones that they overwrite die, and are listed and counted."""
    count = 0
    for slot in range(first, ids.length):
        address, size = locate(ids, slot)
        cell, old = _cell(table, ids, slot, address, size)
        if old >= 0 and has(alive, old):
            remove(alive, old)
            overwritten[count] = old
            count += 1
        table.previous[slot] = old + 1
        publish()
        table.cells[cell] = slot + 1
    return count


@kernel
def _find(table: IdTable, ids: Blobs, alive: U8, sought: Blobs, slots: I32) -> None:
    for i in range(sought.length):
        address, size = locate(sought, i)
        slot = _cell(table, ids, ids.length, address, size)[1]
        slots[i] = slot if slot >= 0 and has(alive, slot) else -1
