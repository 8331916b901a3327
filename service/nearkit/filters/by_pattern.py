"""`$regex`, on a vocabulary's strings or on ids. pyarrow runs RE2 over many strings in one call."""

from abc import abstractmethod

import numpy as np

from nearkit.filters.matchers import OneByOne
from nearkit.filters.pattern_process import search_each
from nearkit.filters.patterns import Pattern
from nearkit.filters.tokens import STRING
from nearkit.filters.vocabulary import Vocabulary
from nearkit.kernels.attempts import before_long_work
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import I32
from nearkit.kernels.workers import Cancellation
from nearkit.storage import ids as encoding
from nearkit_client.errors import Invalid, Unavailable, shown

# The cancellation is checked between batches. A step is one instruction of the pattern on one byte: the
# worst patterns take all their steps, at a few nanoseconds each, and usual ones take one for each byte.
# A string that could take more steps than a batch goes to a process that can be killed.
_BATCH_STEPS, _BATCH_BYTES = 1 << 26, 1 << 20


class _Matching(OneByOne):
    """The rows of some blobs that are strings in which the pattern is found."""

    def __init__(self, pattern: Pattern, blobs: Blobs, cancellation: Cancellation) -> None:
        super().__init__()
        self._pattern, self._blobs, self._cancellation = pattern, blobs, cancellation

    @abstractmethod
    def _are_strings(self, rows: I32) -> np.ndarray: ...

    def _texts(self, rows: I32) -> Blobs:
        return self._blobs.take(rows)

    def passes(self, slots: I32) -> np.ndarray:
        before_long_work()
        passing, places = np.zeros(len(slots), bool), np.flatnonzero(self._are_strings(slots))
        sizes, most = self._blobs.sizes_of(slots[places]), _BATCH_STEPS // self._pattern.instructions
        is_short = sizes <= most
        if len(short := places[is_short]):
            batches = np.cumsum(sizes[is_short] + 1) // min(most, _BATCH_BYTES)
            for batch in np.split(short, np.flatnonzero(np.diff(batches)) + 1):
                self._cancellation.check()
                passing[batch] = self._search_here(slots[batch])
        if len(long := places[~is_short]):
            passing[long] = self._search_apart(slots[long])
        return passing

    def _search_here(self, rows: I32) -> np.ndarray:
        import pyarrow as pa  # here, since a server that is sent no pattern need not spend the memory
        from pyarrow import compute

        data, offsets, _, count = self._texts(rows)
        strings = pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data))
        try:
            found = compute.match_substring_regex(strings, self._pattern.text)
        except pa.ArrowInvalid as error:  # its RE2 may be older than the one that checked the pattern
            raise Invalid(f"filter: $regex: {shown(str(error))}") from None
        return np.unpackbits(np.frombuffer(found.buffers()[1], np.uint8), None, count, "little")

    def _search_apart(self, rows: I32) -> list[bool]:
        texts = (self._texts(row).used().data for row in rows.reshape(-1, 1))
        try:
            return search_each(self._pattern.text, texts, self._cancellation.check)
        except (OSError, EOFError) as error:
            raise Unavailable(f"filter: $regex: the process for long strings failed: {error!r}") from error


class CodesMatching(_Matching):
    def __init__(self, pattern: Pattern, vocabulary: Vocabulary, cancellation: Cancellation) -> None:
        super().__init__(pattern, vocabulary.blobs, cancellation)
        self._kinds = vocabulary.kinds

    def _are_strings(self, rows: I32) -> np.ndarray:
        return self._kinds[rows] == STRING


class IdsMatching(_Matching):
    """An id's first byte tells its kind, and a string's text follows."""

    def _are_strings(self, rows: I32) -> np.ndarray:
        ids = self._blobs
        return ids.data[rows * np.int64(ids.width) if ids.width else ids.offsets[rows]] == encoding.STRING[0]

    def _texts(self, rows: I32) -> Blobs:
        ids = self._blobs.take(rows)
        sizes = ids.sizes()
        return Blobs.of_sizes(np.delete(ids.used(), np.cumsum(sizes) - sizes), sizes - 1)
