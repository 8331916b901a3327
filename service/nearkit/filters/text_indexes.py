"""A generation's text indexes: the postings of the strings at a payload path, with a row for each payload.

One is built when its path is first used or is named in the settings, and is then kept current and saved.
"""

import ctypes
import itertools
import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from nearkit import limits
from nearkit.filters.analyzer import KEY_BYTES, VERSION, Analyzer, analyzer_for
from nearkit.filters.rows import Rows
from nearkit.filters.tokens import STRING
from nearkit.filters.walker import SCALARS, FieldPath, find_values
from nearkit.kernels import bitset
from nearkit.kernels.attempts import before_long_work, before_passing_over
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import I32, U8
from nearkit.kernels.pacing import checkpoint, with_checkpoints
from nearkit.kernels.workers import Cancellation
from nearkit.storage.postings import Postings
from nearkit.storage.snapshot import Damaged, discard_partials, read_snapshot, write_snapshot
from nearkit.storage.term_statistics import Statistics
from nearkit_client.wire import DEFAULT_LANGUAGE

log = logging.getLogger(__name__)

# Room for the paths of the settings, of a search and of its filter. Past it, the least recently used go.
MOST_INDEXES = 3 * limits.TEXT_PATHS
_PIECE_BYTES, _PIECE_PAYLOADS = 1 << 19, 1 << 16  # read at a time
_SHORT_BACKLOG = 1 << 14  # bytes of payloads; a search reads these in about a millisecond
_MOST_STATISTICS = 64  # sets of counted slots, such as tenants', that an index remembers
_FORMAT = [1, *VERSION]  # increase the number when the postings' arrays change meaning

Check = Callable[[], None]  # may raise, to stop long work


def payload_rows(rows: Rows, slots: U8) -> U8:
    """The bitset of the payloads that these slots have."""
    if rows.versions is None:
        return slots
    mask = np.zeros(rows.payloads.length, bool)
    mask[rows.versions[bitset.members(slots)]] = True
    return bitset.from_mask(mask)


def _strings_at(path: FieldPath, payloads: Blobs) -> tuple[I32, list[str]]:
    """The strings that a filter on the path would see, and the payload that each is in."""
    (owners, spans), _alive = find_values(path, payloads)
    chosen = spans.kinds == STRING
    texts = map(ctypes.string_at, spans.addresses[chosen].tolist(), spans.sizes[chosen].tolist())
    return owners[chosen], list(map(bytes.decode, texts))


class TextIndex:
    """Any thread may call it, even with the `Rows` of an older view."""

    def __init__(self, path: str, language: str) -> None:
        self.path, self.language = path, language
        self.analyzer: Analyzer = analyzer_for(language)
        self.postings = Postings.new()
        self.lock = threading.Lock()  # held to extend the postings, or to read them whole
        self.last_use = self.saved_length = 0
        self._field = FieldPath.of(path, SCALARS)
        # By seq and the identity of a bitset, which is kept too, so that no other can take its place.
        self._statistics: dict[tuple[int, int], tuple[Statistics, U8]] = {}

    def postings_for(self, payloads: Blobs, check: Check) -> Postings:
        """A state that has all these payloads. What is read before `check` raises is kept."""
        while (postings := self.postings).length < payloads.length:
            backlog = payloads.start(payloads.length) - payloads.start(postings.length)
            if backlog + payloads.length - postings.length > _SHORT_BACKLOG or self.lock.locked():
                before_long_work()
            check()
            checkpoint()
            with self.lock:
                if self.postings is postings:
                    self._read_piece(payloads)
        return postings

    def _read_piece(self, payloads: Blobs) -> None:
        first = self.postings.length
        starts = payloads.offsets[first : min(payloads.length, first + _PIECE_PAYLOADS)]
        piece = payloads.span(first, first + int(starts.searchsorted(starts[0] + _PIECE_BYTES)))
        owners, strings = _strings_at(self._field, piece)
        each = list(map(self.analyzer.keys_of, with_checkpoints(strings)))
        sizes = np.fromiter(map(len, each), np.int64, len(each)) // KEY_BYTES
        lengths = np.bincount(owners, sizes, piece.length).astype(np.int32)
        keys = np.frombuffer(bytearray().join(each), np.int64)
        self._statistics = {}  # they would keep the old state's memory
        try:
            self.postings = self.postings.extended(keys, np.ones(len(keys), np.float32), lengths)
        except BaseException:
            self.postings = Postings.new()
            raise

    def statistics(self, rows: Rows, counted: U8, cancellation: Cancellation) -> Statistics:
        """Over the live slots in `counted`."""
        if known := self._statistics.get(key := (rows.seq, id(counted))):
            return known[0]
        postings = self.postings_for(rows.payloads, cancellation.check)
        before_passing_over(rows.payloads.length)
        made = Statistics(postings, rows.payloads.length, payload_rows(rows, counted), bitset.size(counted))
        current = [pair for pair in self._statistics.copy().items() if pair[0][0] >= rows.seq]
        self._statistics = dict([*current[1 - _MOST_STATISTICS :], (key, (made, counted))])
        return made

    @property
    def file_name(self) -> str:
        return "text-" + xxhash.xxh3_128_hexdigest(f"{self.language} {self.path}".encode())


class TextIndexes:
    def __init__(self, languages: Mapping[str, str]) -> None:
        self.languages = languages  # of the paths in the settings; it is replaced, and never changed
        self._indexes: dict[str, TextIndex] = {}
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._clock = itertools.count(1)
        self._sealed: tuple[Path, int] | None = None

    def get(self, path: str) -> TextIndex:
        index, language = self._indexes.get(path), self.languages.get(path, DEFAULT_LANGUAGE)
        if index is None or index.language != language:
            index = self._added(TextIndex(path, language))
        index.last_use = next(self._clock)
        return index

    def _added(self, new: TextIndex) -> TextIndex:
        with self._lock:
            if (index := self._indexes.get(new.path)) and index.language == new.language:
                return index
            indexes = self._indexes | {new.path: new}
            if len(indexes) > MOST_INDEXES:
                others = [each for each in self._indexes.values() if each.path not in self.languages]
                del indexes[min(others, key=lambda each: each.last_use).path]
            self._indexes = indexes
            return new

    def _wanted(self) -> list[TextIndex]:
        """Those in use and those of the settings, each in the language that it should have."""
        for path in [*self._indexes, *self.languages]:
            index = self._indexes.get(path)
            if index is None or index.language != self.languages.get(path, DEFAULT_LANGUAGE):
                self.get(path)
        return list(self._indexes.values())

    def catch_up(self, rows: Rows, check: Check) -> None:
        """Do ahead of searches what writes and new settings have left for them."""
        for index in self._wanted():
            index.postings_for(rows.payloads, check)

    def lag(self, rows: Rows) -> bool:
        """Whether `catch_up` has yet to read some payloads for a path in the settings."""
        return any(self.get(path).postings.length < rows.payloads.length for path in self.languages)

    def take_over(self, other: "TextIndexes", rows: Rows, check: Check) -> None:
        """Build the indexes that another generation has."""
        self.languages = other.languages
        for index in sorted(other._indexes.values(), key=lambda each: each.last_use):
            self.get(index.path)
        self.catch_up(rows, check)

    @property
    def memory_bytes(self) -> int:
        return sum(index.postings.memory_bytes for index in self._indexes.values())

    def seal(self, directory: Path, length: int) -> None:
        """A snapshot has fixed the first `length` payloads, so their postings can be saved."""
        self._sealed = directory, length

    def can_save(self, index: TextIndex) -> bool:
        """Whether `save` has more of this index to write."""
        return self._sealed is not None and index.saved_length < min(self._sealed[1], index.postings.length)

    def save(self) -> None:
        """Bring the files up to the snapshot. They can be rebuilt, so trouble is only logged."""
        if self._sealed is None:
            return
        with self._saving:
            (directory, length), indexes = self._sealed, list(self._indexes.values())
            due = list(filter(self.can_save, indexes))
            try:
                if due:
                    _remove_files(directory, indexes)
                for index in due:
                    with index.lock:
                        index.saved_length = min(length, index.postings.length)  # a failure is not retried
                        arrays = index.postings.arrays(index.saved_length)
                    facts = {"format": _FORMAT, "path": index.path, "language": index.language}
                    write_snapshot(directory / index.file_name, facts, arrays)
            except OSError as error:
                log.warning("a text index was not saved, so a restart will build it again: %s", error)

    def load(self, directory: Path, length: int) -> None:
        """Take up the files that were saved for this snapshot, or for an earlier one of its generation."""
        self.seal(directory, length)
        discard_partials(directory)
        for file in directory.glob("text-*"):
            try:
                facts, arrays = read_snapshot(file)
            except Damaged as error:
                log.warning("a text index will be built again: %s", error)
                continue
            if facts["format"] == _FORMAT and len(arrays["lengths"]) <= length:
                index = TextIndex(facts["path"], facts["language"])
                index.postings, index.saved_length = Postings.restored(arrays), len(arrays["lengths"])
                self._added(index)
        with suppress(OSError):
            _remove_files(directory, list(self._indexes.values()))


def _remove_files(directory: Path, kept: list[TextIndex]) -> None:
    names = {index.file_name for index in kept}
    for file in directory.glob("text-*"):
        if file.name not in names:
            file.unlink()
