"""One field of every payload, as codes."""

from typing import NamedTuple

import numpy as np

from nearkit.filters.vocabulary import Vocabulary
from nearkit.filters.walker import Route, find_values
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import I32, U8, kernel
from nearkit.kernels.memory import with_room

_STEP_PAYLOADS, _STEP_BYTES = 1 << 15, 1 << 21  # read at a time, which bounds the scratch space
_FEW = 4  # up to this many codes, comparing with each beats looking all up


class Column(NamedTuple):
    """Growth only appends, so an older one stays usable. Only the newest may be extended."""

    route: Route
    vocabulary: Vocabulary
    firsts: I32  # for each payload, the code of its first value, or that of absence
    length: int
    owners: I32  # the further values, which arrays bring: whose they are, rising,
    furthers: I32  # and their codes
    further_count: int

    @staticmethod
    def new(route: Route) -> "Column":
        nothing = np.zeros(0, np.int32)
        return Column(route, Vocabulary.new(), nothing, 0, nothing, nothing, 0)

    def extended(self, payloads: Blobs) -> "Column":
        column = self._replace(firsts=with_room(self.firsts, payloads.length))
        while column.length < payloads.length:
            step = payloads.span(column.length, column.length + _STEP_PAYLOADS)
            fitting = np.searchsorted(np.cumsum(step.sizes()), _STEP_BYTES)
            column = column._with(step.span(0, int(fitting) + 1))
        return column

    def holders(self, table: np.ndarray, length: int) -> np.ndarray:
        """For each of the first `length` payloads, whether it has a value whose code is true in the table."""
        firsts, matches = self.firsts[:length], np.count_nonzero(table)
        mask = np.empty(length, bool)
        if min(matches, len(table) - matches) <= _FEW:
            inverted = matches > _FEW
            a, b, c, d, *_ = np.flatnonzero(~table if inverted else table).tolist() + [-1] * _FEW
            _compare_each(firsts, a, b, c, d, bool(inverted), mask.view(np.uint8))
        else:
            _look_up(table.view(np.uint8), firsts, mask.view(np.uint8))
        if self.further_count:
            count = np.searchsorted(self.owners[: self.further_count], np.int32(length))
            _mark_owners(table.view(np.uint8), self.furthers[:count], self.owners, mask.view(np.uint8))
        return mask

    @property
    def memory_bytes(self) -> int:
        arrays = (self.route.keys.data, self.firsts, self.owners, self.furthers)
        return self.vocabulary.memory_bytes + sum(array.nbytes for array in arrays)

    def _with(self, payloads: Blobs) -> "Column":
        found, _alive = find_values(self.route, payloads)
        vocabulary, codes = self.vocabulary.coded(found.spans)
        whose = found.owners + self.length
        first = np.diff(whose, prepend=np.int32(-1)) != 0
        self.firsts[whose[first]] = codes[first]
        start, end = self.further_count, self.further_count + int(np.count_nonzero(~first))
        owners, furthers = with_room(self.owners, end), with_room(self.furthers, end)
        owners[start:end], furthers[start:end] = whose[~first], codes[~first]
        length = self.length + payloads.length
        return Column(self.route, vocabulary, self.firsts, length, owners, furthers, end)


def looked_up(table: np.ndarray, places: I32) -> np.ndarray:
    """table[places], for booleans."""
    mask = np.empty(len(places), bool)
    _look_up(table.view(np.uint8), places, mask.view(np.uint8))
    return mask


@kernel
def _look_up(table: U8, codes: I32, mask: U8) -> None:
    for i in range(len(mask)):
        mask[i] = table[codes[i]]


@kernel
def _compare_each(codes: I32, a: int, b: int, c: int, d: int, inverted: bool, mask: U8) -> None:
    for i in range(len(mask)):
        code = codes[i]
        found = (code == np.int32(a)) | (code == np.int32(b)) | (code == np.int32(c)) | (code == np.int32(d))
        mask[i] = found ^ inverted


@kernel
def _mark_owners(table: U8, codes: I32, owners: I32, mask: U8) -> None:
    for i in range(len(codes)):
        mask[owners[i]] |= table[codes[i]]
