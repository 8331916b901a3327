"""The storage of every tree: flat arrays that are searched without a lock.

A *branch* has a router, the shells around it and around the router above that hold all its items,
and a link to either a *node*, a run of branches, or a *leaf*, a run of entries. Branch 0 is the root.
Every item has one entry; a router is only a place to measure from.

The writer does three things, none of which misleads a search under way: it widens a shell, it writes
past the end of what is linked, and it replaces a link. What it unlinks stays until the next `packed`.
"""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from nearkit.kernels.jit import F32, I32, I64, F32Rows, U8Rows, inlined, kernel
from nearkit.kernels.memory import with_room, zeros
from nearkit.kernels.native import address_of

BRANCH = np.dtype(
    [
        ("link", np.int64),  # first << 32 | count << 1 | whether it is a leaf
        ("router", np.int32),
        ("near", np.float32),  # the items are this near to the router at the least
        ("far", np.float32),
        ("near_above", np.float32),  # likewise, to the router of the branch above
        ("far_above", np.float32),
        ("size", np.int32),  # the items below
        ("built", np.int32),  # how many they were when last arranged
        ("room", np.int32),  # the entries that its leaf has space for
        ("scale", np.float64),  # in a cover tree, the radius of the net that the router is in
    ],
    align=True,
)
Branches = Annotated[np.ndarray, numba.from_dtype(BRANCH)[::1]]

DEEPEST = 96  # no path is longer, which bounds the stacks
NOTHING = 3e38  # the `near` of no items


class Arena(NamedTuple):
    branches: Branches
    # In a GNAT, for each branch of the node: the least distance from this router, then the greatest.
    ranges: F32Rows
    router_rows: U8Rows
    slots: I32
    gaps: F32  # from each entry to its leaf's router
    rows: U8Rows  # each entry's sketch, or a copy of its value, or nothing
    used: I64  # how many branches and entries

    @staticmethod
    def empty(range_count: int, row_width: int) -> "Arena":
        by_branch = zeros(1, BRANCH), zeros((1, 2 * range_count), np.float32), zeros((1, row_width), np.uint8)
        by_entry = zeros(1, np.int32), zeros(1, np.float32), zeros((1, row_width), np.uint8)
        return Arena(*by_branch, *by_entry, np.array([1, 0]))

    @property
    def by_branch(self) -> tuple[np.ndarray, ...]:
        return self[:3]

    @property
    def by_entry(self) -> tuple[np.ndarray, ...]:
        return self[3:6]

    @property
    def used_bytes(self) -> int:
        branches, entries = self.used.tolist()
        width = self.rows.shape[1]
        return branches * (BRANCH.itemsize + 4 * self.ranges.shape[1] + width) + entries * (8 + width)

    def with_spare(self, branches: int, entries: int) -> "Arena":
        """Itself, or a larger one, with space for this many more."""
        branches, entries = branches + int(self.used[0]), entries + int(self.used[1])
        if branches <= len(self.branches) and entries <= len(self.slots):
            return self
        # Searches of the old arrays must never see a link into the new ones.
        own = with_room(self.branches, branches) if branches > len(self.branches) else _copy(self.branches)
        by_branch = [own, *(with_room(array, len(own)) for array in self.by_branch[1:])]
        return Arena._make([*by_branch, *(with_room(array, entries) for array in self.by_entry), self.used])

    def levels(self, top: int = 0) -> Iterator[np.ndarray]:
        """A branch and those below it, a level at a time."""
        level = np.array([top])
        while len(level):
            yield level
            first, count, is_leaf = unlink(self.branches["link"][level])
            level = runs(first[~is_leaf], count[~is_leaf])

    def items(self, top: int) -> I32:
        """The slots below a branch."""
        first, count, is_leaf = unlink(self.branches["link"][np.concatenate(list(self.levels(top)))])
        return self.slots[runs(first[is_leaf], count[is_leaf])]

    def packed(self) -> "Arena":
        """A copy of what is linked."""
        order = np.concatenate(list(self.levels()))
        by_branch = [_copy(array[order]) for array in self.by_branch]
        branches = by_branch[0]
        first, count, is_leaf = unlink(branches["link"])
        rooms, fans = branches["room"] * is_leaf, count * ~is_leaf
        moved = np.where(is_leaf, np.cumsum(rooms) - rooms, 1 + np.cumsum(fans) - fans)
        branches["link"] = link_to(moved, count, is_leaf)
        entries = runs(first, rooms)
        by_entry = [_copy(array[entries]) for array in self.by_entry]
        return Arena._make([*by_branch, *by_entry, np.array([len(order), len(entries)])])


def _copy(array: np.ndarray) -> np.ndarray:
    copy = zeros(array.shape, array.dtype)
    copy[:] = array
    return copy


def runs(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The numbers in all the runs, in order."""
    return np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def unlink(link: Any) -> tuple[Any, Any, Any]:
    """The first, the count and whether it is a leaf, of one link or an array of them."""
    return link >> 32, link >> 1 & 0x7FFFFFFF, link & 1 == 1


def link_to(first: Any, count: Any, is_leaf: Any) -> Any:
    return first << 32 | count << 1 | is_leaf


_unlink, _link_to = inlined(unlink), inlined(link_to)


@intrinsic
def load_acquire(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], args[0].type.as_pointer()), "acquire", 8)

    return types.int64(types.int64), emit


@intrinsic
def store_release(typing: Any, address: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[1], builder.inttoptr(args[0], args[0].type.as_pointer()), "release", 8)

    return types.void(types.int64, types.int64), emit


@inlined
def follow(branches: Branches, branch: int) -> tuple[int, int, bool]:
    return _unlink(load_acquire(address_of(branches) + branch * branches.itemsize))


@kernel
def relink(branches: Branches, branch: int, first: int, count: int, is_leaf: bool) -> None:
    """Show a finished node or leaf to searches."""
    store_release(address_of(branches) + branch * branches.itemsize, _link_to(first, count, is_leaf))
