"""A collection's background work, and when it is done."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkit.engine import auto
from nearkit.engine.calibration import Allowance
from nearkit.engine.calibrator import Calibrator
from nearkit.engine.chores import Chore
from nearkit.engine.generation import Choice, Generation, Indexes
from nearkit.engine.lanes import Lane
from nearkit.engine.rebuilding import compact, far_behind, needs_compaction, needs_refit, reindex
from nearkit.engine.store import Store
from nearkit.indexes.borrower import Borrower
from nearkit.indexes.flat import Flat
from nearkit.indexes.index import Build
from nearkit.indexes.registry import needs_metric
from nearkit.kernels.heap import release_freed
from nearkit.kernels.workers import Halt, Workers
from nearkit.models.settings import Settings
from nearkit.spaces.vectors import VectorSpace
from nearkit_client.errors import Unavailable

log = logging.getLogger(__name__)

_SEARCHES_ARRIVING = 1.0  # seconds since the last one
_LONGEST_DEFERRAL = 60.0
_LONGEST_THROTTLE = 2.0
_TAIL_BYTES, _LEAST_TAIL = 8 << 20, 2_000  # the tail that searches scan without slowing writers
_LEAST_UNSAVED, _UNSAVED_SHARE = 1_000, 0.1


class Crew(NamedTuple):
    """What the collections of a database share."""

    workers: Workers
    following: Lane  # short jobs, which a long build must not hold up
    rebuilding: Lane
    calibrating: Lane
    allowance: Allowance

    @staticmethod
    def of(threads: int | None) -> "Crew":
        workers = Workers(threads)
        lanes = (
            Lane("nearkit-follow"),
            Lane("nearkit-rebuild", min(2, workers.threads)),
            Lane("nearkit-recall"),
        )
        return Crew(workers, *lanes, Allowance(workers.threads))

    def close(self) -> None:
        for lane in (self.following, self.rebuilding, self.calibrating):
            lane.close()
        self.workers.close()


class Upkeep:
    def __init__(self, store: Store, settings: Settings, crew: Crew) -> None:
        self.store, self.settings = store, settings
        self._build = Build(crew.workers, Halt())
        self.last_search = -np.inf
        self._writers: set[object] = set()
        self._quiet_at = 0.0
        self._deferred_since: float | None = None
        self._rebuilding = self._sketch_put_off = False
        self.flaw: str | None = None  # why a user's function can't be indexed by a tree
        self._snapshot_owed = False  # whether the indexes that answer are others than those saved
        self._calibrator = Calibrator(store, crew.allowance, self._build.halt)
        self._chores = self._indexing, self._rebuilds, self._calibration = [
            Chore(title, store.name, lane, work, self._build.halt)
            for title, lane, work in (
                ("indexing", crew.following, self._follow),
                ("rebuilding", crew.rebuilding, self._rebuild),
                ("calibration", crew.calibrating, self._calibrator.work),
            )
        ]

    @property
    def errors(self) -> list[str]:
        return [error for chore in self._chores if (error := chore.error)]

    def changed(self) -> None:
        self._indexing.ask()

    def sampled(self) -> None:
        self._calibration.ask()

    def searching(self) -> None:
        self.last_search = time.monotonic()
        if self._sketch_put_off:
            self._sketch_put_off = False
            self.changed()

    def hurry(self) -> None:
        """Someone is waiting for the index: stop expecting more writes."""
        if self._quiet_at and not self._writers:
            self._quiet_at = 0.0
            self.changed()

    def write(self, commit: Callable[[], dict[str, int]]) -> dict[str, int]:
        self._writers.add(commit)
        start = time.monotonic()
        try:
            while self._tail_is_felt() and time.monotonic() < start + _LONGEST_THROTTLE:
                time.sleep(0.005)
            start = time.monotonic()
            return commit()
        finally:
            # The gap before the next part of a load grows with the size of the parts.
            now = time.monotonic()
            self._quiet_at = now + min(1.5, 0.02 + 5 * (now - start))
            self._writers.discard(commit)
            self.changed()

    def _searched(self) -> bool:
        return time.monotonic() < self.last_search + _SEARCHES_ARRIVING

    def _tail_is_felt(self) -> bool:
        generation = self.store.generation
        view, indexed = generation.items.view, generation.indexes.main.count
        if not self._searched() or self.errors or view.count - indexed <= _LEAST_TAIL:
            return False
        return (
            view.values.start(view.count) - view.values.start(indexed) + 256 * (view.count - indexed)
            > _TAIL_BYTES
        )

    def _deferral(self) -> float | None:
        """While a load goes on and nobody searches, indexing waits, so that it can be done in bulk."""
        now = time.monotonic()
        wait = 0.05 if self._writers else self._quiet_at - now
        self._deferred_since = self._deferred_since or now
        if wait <= 0 or self._searched() or now > self._deferred_since + _LONGEST_DEFERRAL:
            self._deferred_since = None
            return None
        return min(wait, 0.1)

    def _follow(self) -> float | None:
        if delay := self._deferral():
            return delay
        if not self._writers and self.store.record.seq() != self.store.generation.items.view.seq:
            self.store.follow()
        generation = self.store.generation
        view = generation.items.view
        if view.live and not self.flaw and needs_metric(self.settings.index, generation.space):
            self.flaw = generation.space.flaw(view.values)
        if generation.items.has_stale_readers or not generation.index_lock.acquire(blocking=False):
            return 0.01
        try:
            self._sketch_put_off = self._awaits_lender(generation) and not self._searched()
            if isinstance(flat := generation.indexes.flat, Borrower):
                flat.ask_to_extend = self._indexing.ask
            for index in generation.indexes.each:
                # A compaction under way brings its own index, and an index swapped in may be ahead.
                if index.count <= view.count and not far_behind(index, view) and not self._sketch_put_off:
                    index.extend(view.values, view.alive, self._build)
                    self._build.halt.check()  # a halted kernel just returns, its work half done
        except BaseException:
            generation.indexes = Indexes.none(generation.space)
            raise
        finally:
            generation.index_lock.release()
        if self._rebuild_is_due(generation) or self._save_is_due(generation):
            self._rebuilds.ask()
        return None

    def _awaits_lender(self, generation: Generation) -> bool:
        """Whether a first graph is due, whose codes would replace a sketch that was made now."""
        space, wanted = generation.space, self.wanted(generation)
        graph_is_due = wanted == "hnsw" or (wanted is None and auto.has_long_vectors(space))
        lends = isinstance(space.base, VectorSpace) and space.base.coding is not None and not space.signed
        return graph_is_due and lends and generation.indexes.choice == Flat.name

    def wanted(self, generation: Generation) -> Choice | None:
        """The index that there should be; None while `auto` has yet to look at the data."""
        if self.settings.index != "auto":
            refused = self.flaw and needs_metric(self.settings.index, generation.space)
            return Flat.name if refused else self.settings.index
        view = generation.items.view
        if generation.auto is None:
            return Flat.name if view.live < auto.LEAST_ITEMS else None
        choice, live, turnover, recall_was_set = generation.auto
        if recall_was_set != (self.settings.recall is not None):
            return None
        return choice if view.turnover - turnover <= max(live, auto.LEAST_ITEMS // 2) else None

    def _rebuild_is_due(self, generation: Generation) -> bool:
        view, indexes = generation.items.view, generation.indexes
        if self.wanted(generation) != indexes.choice and view.count:
            return True
        return needs_compaction(view) or any(needs_refit(index, view) for index in indexes.each)

    def _save_is_due(self, generation: Generation) -> bool:
        least = max(_LEAST_UNSAVED, _UNSAVED_SHARE * generation.items.view.live)
        return self._snapshot_owed or generation.unsaved >= least

    def _rebuild(self) -> None:
        self._rebuilding = True
        try:
            try:
                self._renew(self.store.generation)
            finally:  # on a full disk, this may make the room that the next try needs
                if self._build.halt.reason is None:
                    self.store.record.reclaim(self.store.generation.saved_seq)
        finally:
            self._rebuilding = False
            self.changed()
            release_freed()

    def _renew(self, generation: Generation) -> None:
        """Compact, build or save: the first that is due, which covers those after it."""
        store, indexes = self.store, generation.indexes
        if (choice := self.wanted(generation)) is None:
            view, recall_is_set = generation.items.view, self.settings.recall is not None
            choice = auto.choose_index(store.space, view, recall_is_set)
            generation.auto = (choice, view.live, view.turnover, recall_is_set)
        try:
            if needs_compaction(generation.items.view):
                compact(store, choice, self._build)
            elif self._rebuild_is_due(generation):
                reindex(store, choice, self._build)
            elif self._save_is_due(generation):
                with generation.index_lock:
                    generation.save(store.stamp, generation.indexes)
                self._snapshot_owed = False
        except BaseException:
            self._snapshot_owed |= store.generation.indexes is not indexes
            raise

    def pending(self, generation: Generation) -> int:
        view, indexes = generation.items.view, generation.indexes
        if self.wanted(generation) != indexes.choice:
            return view.live
        return view.live_from(min(index.count for index in indexes.each))

    def building(self, generation: Generation) -> bool:
        if isinstance(flat := generation.indexes.flat, Borrower) and flat.wants_sketch:
            return True
        return self._rebuild_is_due(generation) or self._save_is_due(generation) or self._rebuilding

    def stop(self, save: bool) -> None:
        indexes = self.store.generation.indexes
        self._build.halt.stop(Unavailable("the collection is closing"))
        for chore in self._chores:
            chore.forget()
        generation = self.store.generation
        if not save or generation.indexes is not indexes:  # halted midway: the last snapshot is better
            return
        try:
            if self._snapshot_owed or (generation.unsaved and generation.items.view.count >= _LEAST_UNSAVED):
                generation.save(self.store.stamp, generation.indexes)
            self._calibrator.save()
        except OSError as error:
            log.warning(
                "no snapshot of %s was saved, so its next start is slower: %s", self.store.name, error
            )
