"""`flat`: the exact scan.

Where the space has a sketch, each item also has a short code, from which the sketch computes a lower
bound on its distance. The scan then reads the codes, and measures only the items that could be hits.
Vectors in clusters that lie far apart have a sketch for each cluster: see regions.py.
"""

import copy
import logging
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from nearkit.indexes.blur import Blur, can_blur
from nearkit.indexes.code_file import CodeFile, remove_code_files
from nearkit.indexes.collector import Collector
from nearkit.indexes.index import Build, Index
from nearkit.indexes.regions import RegionFinder, Regions
from nearkit.indexes.scan import HELD, MOST_QUERIES, TILE, bounded_scan, scan
from nearkit.kernels.blobs import Blobs
from nearkit.kernels.jit import U8, U8Rows
from nearkit.kernels.memory import HUGE_PAGE, with_room
from nearkit.kernels.workers import UNCANCELLED
from nearkit.spaces.evaluator import cancellation_flag, cancellation_of
from nearkit.spaces.sketches.clusters import FITTED_ITEMS, LEAST_MEMBERS, drawn
from nearkit.spaces.sketches.sieve import HEAD_BYTES, sieve_of
from nearkit.spaces.sketches.sketch import Arrays, Sketch, under
from nearkit.spaces.space import Space

log = logging.getLogger(__name__)

_LEAST_SKETCHED = 256  # items; a smaller collection has no sketch
_LEAST_BOUNDED = 32  # slots; so few are measured sooner than the queries can be prepared for bounds
_SAMPLE_BYTES = 16 << 20  # the most that a sketch is fitted on
_ENCODED_BYTES = 2 << 20  # of values, by one thread in one step
_WRITTEN_BYTES = 8 << 20  # of codes, in one write
_STREAMED_BYTES = HUGE_PAGE  # of codes, that a streaming scan reads before it releases them
_NO_REGION = 0, 0, 0  # for `bounded_scan`: all slots and all queries


class _Coded(NamedTuple):
    """A fitted sketch, and the codes of the first slots. Those in a cluster are coded by its own sketch."""

    sketch: Sketch
    file: CodeFile
    finder: RegionFinder

    def encode(self, values: Blobs, start: int, end: int, cancellation: int = UNCANCELLED) -> U8Rows:
        if regions := self.finder.regions:
            return regions.encode(values, start, end)
        return self.sketch.encode(values.span(start, end), cancellation)

    def first_row(self, values: Blobs, slot: int) -> int:
        return values.start(slot) // self.sketch.stride if self.sketch.stride else slot

    def slots_in(self, values: Blobs, rows: int) -> int:
        """How many slots have all their codes in the first `rows` rows."""
        if not self.sketch.stride:
            return rows
        return int(np.searchsorted(values.offsets[1 : values.length + 1], rows * self.sketch.stride, "right"))


class Flat(Index):
    """The codes are kept in a file in `directory`, which must be given for `restore` to find them again."""

    name = "flat"
    exact = True

    def __init__(self, space: Space, parameters: Any, directory: Path | None = None) -> None:
        super().__init__(space, parameters)
        self._directory = directory
        self._coded: _Coded | None = None
        self._sieve = 0  # the address of the sketch's, if it has one
        self._streaming = False
        self._is_in_use = False  # whether a search has read the codes since the last call of `sparing`
        self._fitted = 0  # the count when the sketch was fitted
        self._added = 0  # slots added since then
        self._blur = Blur()
        self.scanned_bytes = 0  # what one query reads

    @classmethod
    def serves(cls, space: Space) -> bool:
        return True

    def compile(self) -> None:
        scan.load()  # type: ignore[attr-defined]

    def _use(self, sketch: Sketch, file: CodeFile, values: Blobs) -> _Coded:
        # Each of these compiles a kernel on first use, which must not happen inside a search.
        _ = sketch.prepare(self.space.as_queries(values.span(0, 0))), sketch.bound, sketch.bound_four
        bounded_scan.load()  # type: ignore[attr-defined]
        self._sieve = sieve_of(sketch)
        if self._sieve:
            file.keep_heads(HEAD_BYTES)
        self._coded = _Coded(sketch, file, RegionFinder(self.space.base, sketch))
        return self._coded

    def _fit(self, values: Blobs, build: Build) -> None:
        order = drawn(values.length, FITTED_ITEMS)
        affordable = np.searchsorted(np.cumsum(values.sizes()[order]), _SAMPLE_BYTES)
        sample = values.take(np.sort(order[: max(16, affordable)]))
        sketch = self.space.fit_sketch(sample, build.cancellation.address)
        build.cancellation.check()
        if sketch:
            self._use(sketch, CodeFile(self._directory, sketch.width), values)
        self._fitted, self._added = values.length, 0

    def extend(self, values: Blobs, alive: U8, build: Build) -> None:
        first = self.count
        self._added += values.length - first
        if not self._fitted and values.length >= _LEAST_SKETCHED:
            self._fit(values, build)
            first = 0
        if coded := self._coded:
            coded.finder.extend(values, first, build)
            encoded = partial(coded.encode, values, cancellation=build.cancellation.address)
            step = 1 + _ENCODED_BYTES * values.length // (values.start(values.length) + 1)
            _fill(coded, values, values.length, encoded, step, build)
            is_whole = len(coded.file.rows) == values.length
            if is_whole and can_blur(self.space, coded.sketch) and not self.outdated:
                self._blur.look(self._streamed(), values, alive, self._added, build)
        self._cover(values, values.length)

    def succeed(self, old: "Flat") -> None:
        """Take the place of a scan of the same slots, whose sketch is outdated."""
        self._blur = old._blur.after_refit(old.count, old._added)

    def copy_live(self, old: "Flat", values: Blobs, kept: np.ndarray, build: Build) -> None:
        """Start an empty scan from the codes of `old`, unless its sketch is outdated or has a stride.

        Slot i of `values` was slot kept[i] of `old`, which may be extended meanwhile.
        """
        if old._coded is None or old.outdated or old._coded.sketch.stride:
            return
        sketch, rows = old._coded.sketch, old._coded.file.rows
        count, file = int(np.searchsorted(kept, len(rows))), CodeFile(self._directory, sketch.width)
        coded = self._use(sketch, file, values)
        if regions := old.regions:
            coded.finder.regions = regions.renumbered(kept[:count])
        step = 1 + _ENCODED_BYTES // sketch.width
        _fill(coded, values, count, lambda start, end: rows[kept[start:end]], step, build)
        self._fitted, self._added, self._blur = old._fitted, old._added, copy.copy(old._blur)
        self._cover(values, count)

    def _cover(self, values: Blobs, count: int) -> None:
        coded = code_bytes = 0
        if self._coded:
            rows = self._coded.file.rows
            coded, code_bytes = self._coded.slots_in(values, len(rows)), rows.nbytes
        self.scanned_bytes = code_bytes + values.start(count) - values.start(coded)
        self.count = count

    @property
    def outdated(self) -> bool:
        has_grown = self._added > 3 * self._fitted
        return self._coded is not None and (has_grown or self._blur.calls_for_refit(self.count, self._added))

    def search(self, collector: Collector, effort: int) -> None:
        self.search_slots(collector, 0, collector.limit)

    def search_slots(self, collector: Collector, first: int, last: int) -> None:
        """Scan the slots from `first` to `last` - 1, which may lie past `count` and the collector's limit."""
        k = collector.slots.shape[1]
        # Bounds can rule out little when half of the matching items are hits.
        if self._coded and collector.matching > (2 * k if collector.radius == np.inf else 0):
            sketch, rows = self._coded.sketch, self._coded.file.rows
            coded = self._coded.slots_in(collector.values, len(rows)) if sketch.stride else len(rows)
            end = min(coded, last)
            regions = self._coded.finder.regions  # after the rows, so that it covers them all
            # Among regions, a few items are measured sooner than their regions can be chosen and opened.
            is_few = regions and min(collector.matching, end - first) < LEAST_MEMBERS + len(regions.sketches)
            if end - first > _LEAST_BOUNDED and not is_few:
                self._is_in_use |= end - first > coded // 2  # a tail does not count
                if regions:
                    self._search_regions(collector, regions, rows, first, end)
                else:
                    self._search_codes(collector, sketch, collector.queries, rows, coded, first, end)
                first = end
        if first < last:
            scan(collector.address, first, last)

    def _search_regions(
        self, collector: Collector, regions: Regions, rows: U8Rows, first: int, last: int
    ) -> None:
        queries, homes = collector.queries, regions.homes.ctypes.data
        cancelled = cancellation_flag(collector.evaluator)
        for region, which in regions.visits(collector):
            if cancelled.value:  # it finds no more hits, so they would rule out no region
                return
            start, end = regions.spans[region].tolist()
            if (start := max(start, first)) < (end := min(end, last)):
                sketch, within = regions.sketches[region], (homes, region, which.ctypes.data)
                asked = queries if len(which) == queries.length else queries.take(which)
                self._search_codes(collector, sketch, asked, rows, len(rows), start, end, within)

    def _search_codes(
        self,
        collector: Collector,
        sketch: Sketch,
        queries: Blobs,
        rows: U8Rows,
        coded: int,
        first: int,
        last: int,
        within: tuple[int, int, int] = _NO_REGION,
    ) -> None:
        n = queries.length
        held = np.empty((min(n, MOST_QUERIES), HELD + TILE), np.int64)
        prepared = sketch.prepare(queries, cancellation_of(collector.evaluator))
        if sketch.stride:
            addresses, horizons = prepared.view(np.int64), collector.horizons
            addresses[:, 0] = collector.values.offsets.ctypes.data
            addresses[:, 1] = horizons.ctypes.data + horizons.itemsize * np.arange(n)
        screen = (sketch.bound, sketch.bound_four, rows, prepared, held)
        step = 1 + _STREAMED_BYTES * coded // rows.nbytes if self._streaming else last - first
        sieve = self._sieve, cast(_Coded, self._coded).file.heads
        for start in range(first, last, step):
            for first_query in range(0, n, MOST_QUERIES):
                bounded_scan(
                    collector.address, *screen, *sieve, *within, start, min(start + step, last), first_query
                )
            if self._streaming:
                self.release()

    @property
    def regions(self) -> Regions | None:
        return self._coded.finder.regions if self._coded else None

    def point_codes(self, collector: Collector) -> tuple[Sketch, U8Rows] | None:
        """For an index to screen its candidates by, if each point under the collector's limit has a code."""
        if self._coded is None or not self._coded.sketch.stride:
            return None
        sketch, rows = self._coded.sketch, self._coded.file.rows
        if self._coded.first_row(collector.values, collector.limit) > len(rows):
            return None
        self._is_in_use = True
        return sketch, rows

    def sparing(self) -> "Flat":
        """This scan, for a search that is unlikely to be repeated soon, and for searching only.

        Unless other searches are using the codes, it gives back their memory as it goes, and so holds a few
        MB.
        """
        sparing, self._is_in_use = self._streamed(), False
        return sparing

    def _streamed(self) -> "Flat":
        streamed = copy.copy(self)
        streamed._streaming = not self._is_in_use
        return streamed

    def release(self) -> None:
        """Give back the memory that scans have taken by reading the codes. Safe during a search."""
        if self._coded:
            self._coded.file.release()

    def remove_other_files(self) -> None:
        """Delete the codes of earlier scans in the directory, once the snapshot names this one's."""
        if self._directory:
            remove_code_files(self._directory, keep=self._coded.file if self._coded else None)

    @property
    def memory_bytes(self) -> int:
        """The codes are in a mapped file, like the values, and count as disk. Heads and regions are here."""
        heads = self._coded.file.heads.nbytes if self._coded else 0
        return heads + (self.regions.memory_bytes if self.regions else 0)

    def arrays(self) -> Arrays:
        """The codes stay in their file, which this makes durable."""
        arrays = {"counts": np.array([self.count, self._fitted, self._added])}
        if self._coded:
            arrays["file"] = self._coded.file.seal()
            arrays |= {f"sketch.{name}": array for name, array in self._coded.sketch.arrays().items()}
            arrays["blur"] = np.array(astuple(self._blur))
            if regions := self.regions:
                arrays |= {f"regions.{name}": array for name, array in regions.arrays().items()}
        return arrays

    def restore(self, arrays: Arrays, values: Blobs) -> None:
        count, self._fitted, self._added = arrays["counts"].tolist()
        if "file" in arrays:
            sketch = self.space.restore_sketch(under("sketch.", arrays))
            file = CodeFile.reopened(self._directory, sketch.width, arrays["file"])
            coded = self._use(sketch, file, values)
            if saved := under("regions.", arrays):
                coded.finder.regions = Regions.restored(self.space.base, saved)
            self._blur = Blur(*map(int, arrays["blur"]))
        self._cover(values, count)

    def check(self, values: Blobs, alive: U8) -> None:
        assert self.count <= values.length
        if self._coded:
            rows = self._coded.file.rows
            assert len(rows) <= self._coded.first_row(values, self.count)
            assert np.array_equal(
                rows, self._coded.encode(values, 0, self._coded.slots_in(values, len(rows)))
            )


def _fill(
    coded: _Coded, values: Blobs, count: int, codes_of: Callable[[int, int], U8Rows], step: int, build: Build
) -> None:
    """Append rows until `count` slots have theirs. Threads call `codes_of(start, end)` for `step` slots each.

    If the file can't be written, as on a full disk, it is left short. That costs only speed: the
    scan measures the slots that have no codes, and the next `extend` tries again.
    """
    file, width = coded.file, coded.sketch.width
    done, buffer = coded.slots_in(values, len(file.rows)), np.empty((0, width), np.uint8)

    def fill(start: int, end: int) -> None:
        rows, at = codes_of(start, end), coded.first_row(values, start) - len(file.rows)
        buffer[at : at + len(rows)] = rows
        build.cancellation.check()  # after, since the codes of a cancelled call must not reach the file

    while done < count:
        last = min(count, 1 + coded.slots_in(values, len(file.rows) + _WRITTEN_BYTES // width))
        size = coded.first_row(values, last) - len(file.rows)
        buffer = with_room(buffer, size)
        build.workers.spans(fill, done, last, step)
        try:
            file.append(buffer[:size])
        except FileNotFoundError:  # a compaction has replaced these values, and deleted their folder
            return
        except OSError as error:
            log.warning("exact searches are slower until %s can be written: %s", file.path, error.strerror)
            return
        done = last
