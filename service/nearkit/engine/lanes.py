"""Background threads that run named jobs when they fall due."""

import threading
import time
from collections.abc import Callable

Job = Callable[[], float | None]  # returns the seconds until it should run again, if it should


class Lane:
    """Runs jobs in the order that they fall due, and never one job twice at once. Jobs don't raise."""

    def __init__(self, name: str, threads: int = 1) -> None:
        self._due: dict[Job, float] = {}
        self._running: set[Job] = set()
        self._changed = threading.Condition()
        self._closed = False
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def ask(self, job: Job, delay: float = 0.0) -> None:
        due = time.monotonic() + delay
        with self._changed:
            if due < self._due.get(job, float("inf")):
                self._due[job] = due
                self._changed.notify_all()

    def forget(self, job: Job) -> None:
        """Wait for the job if it is running, and drop it."""
        with self._changed:
            self._changed.wait_for(lambda: job not in self._running)
            self._due.pop(job, None)

    def pause(self, seconds: float) -> None:
        """Sleep, but only until a job ends or is asked for."""
        with self._changed:
            self._changed.wait(seconds)

    def _next(self) -> Job | None:
        with self._changed:
            while not self._closed:
                idle = (job for job in self._due if job not in self._running)
                job = min(idle, key=self._due.__getitem__, default=None)
                wait = None if job is None else self._due[job] - time.monotonic()
                if job is not None and wait is not None and wait <= 0:
                    del self._due[job]
                    self._running.add(job)
                    return job
                self._changed.wait(wait)
        return None

    def _work(self) -> None:
        while job := self._next():
            delay = job()
            with self._changed:
                if delay is not None:
                    self.ask(job, delay)
                self._running.discard(job)
                self._changed.notify_all()
            del job  # or an idle thread would keep a dropped collection's memory

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()
