"""Gives each worker one call at a time, and tries a failed call again.

The flow picks the worker, not Dask: a worker must first be checked and get what its cache lacks, and on pre-empted
machines new ones come at any time.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from threading import Event
from typing import Any, NamedTuple

from boxplace.errors import BoxplaceError, OutageError
from boxplace.progress import log
from boxplace_tasks.crew import Crew, LostWorkerError, UnfitWorkerError

TRIES = 3
MAX_DEATHS = 4  # Of workers during one call. Pre-emption explains a few.
MAX_SET_ASIDE_IN_A_ROW = 5  # Then the fault is not the shards', and the rest would fail too.
PATIENCE_S = 1800  # With a call that does not end, and with workers of which none is fit.
STUCK_FACTOR = 10  # A call is also given this many times the longest one so far.
UNFIT_REST_S, LOST_REST_S, MAX_REST_S = 60.0, 3.0, 300.0
_POLL_S, _MAX_THREADS = 0.02, 1024
# Runs one call on one worker, until the event says that the worker is given up.
type Attempt = Callable[[int, str, Event], Any]


class _Running(NamedTuple):
    number: int
    future: Future[Any]
    gone: Event
    started_s: float


class Dispatch:
    def __init__(self, crew: Crew, names: Sequence[str], attempt: Attempt) -> None:
        self._crew, self._names, self._attempt = crew, names, attempt
        self._waiting = deque(range(len(names)))
        self._running: dict[str, _Running] = {}
        self._failures, self._deaths = Counter[int](), Counter[int]()
        self._streaks = Counter[str]()  # Each worker's failures since its last success.
        self._results: dict[int, Any] = {}
        self._set_aside: dict[int, str] = {}
        self._in_a_row, self._longest_s = 0, 0.0
        self._unfit_since_s: float | None = None

    def run(self, between: Callable[[], object]) -> list[Any]:
        """The results in the calls' order. Calls that were set aside are named once all others are done."""
        pool = ThreadPoolExecutor(_MAX_THREADS)
        try:
            while self._running or self._has_more:
                present = set(self._crew.present())
                for address in list(self._running):
                    self._look_at(address, address in present)
                usable = sorted(filter(self._crew.is_usable, present))
                has_sound_worker = not all(self._streaks[address] for address in usable)
                for address in (address for address in usable if address not in self._running):
                    self._start(pool, address, is_suspect=has_sound_worker and self._streaks[address] > 0)
                between()
                time.sleep(_POLL_S)
        finally:
            for running in self._running.values():
                running.gone.set()
            pool.shutdown(wait=False)
        if self._set_aside:
            raise OutageError(self._summary())
        return [self._results[number] for number in range(len(self._names))]

    @property
    def _has_more(self) -> bool:
        return bool(self._waiting) and self._in_a_row < MAX_SET_ASIDE_IN_A_ROW

    def _start(self, pool: ThreadPoolExecutor, address: str, is_suspect: bool) -> None:
        """A worker that has just failed may be the cause, so it must not use up a call's tries."""
        number = next((n for n in self._waiting if not (is_suspect and self._failures[n])), None)
        if number is not None and self._has_more:
            self._waiting.remove(number)
            # The context tells Prefect which flow run the task belongs to.
            future = pool.submit(copy_context().run, self._attempt, number, address, gone := Event())
            self._running[address] = _Running(number, future, gone, time.monotonic())

    def _look_at(self, address: str, is_present: bool) -> None:
        number, future, gone, started_s = self._running[address]
        spent_s = time.monotonic() - started_s
        is_stuck = bool(self._results) and spent_s > max(PATIENCE_S, STUCK_FACTOR * self._longest_s)
        if is_present and not is_stuck and not future.done():
            return
        del self._running[address]
        error = future.exception() if future.done() else LostWorkerError(was_working=True)
        gone.set()
        if isinstance(error, UnfitWorkerError):
            self._unfit(number, address, error)
        elif isinstance(error, LostWorkerError):
            self._lost(number, address, error.was_working, spent_s if is_stuck else 0)
        elif error:
            self._failed(number, address, error)
        else:
            self._results[number], self._longest_s = future.result(), max(self._longest_s, spent_s)
            self._in_a_row, self._streaks[address], self._unfit_since_s = 0, 0, None

    def _unfit(self, number: int, address: str, error: UnfitWorkerError) -> None:
        self._unfit_since_s = self._unfit_since_s or time.monotonic()
        if any(time.monotonic() - running.started_s > UNFIT_REST_S for running in self._running.values()):
            self._unfit_since_s = None  # Another is at work.
        elif not self._crew.has_had_fit_worker or time.monotonic() - self._unfit_since_s > PATIENCE_S:
            raise error
        self._crew.bench(address, UNFIT_REST_S, f"{error}. It is left out for now.")
        self._waiting.appendleft(number)

    def _lost(self, number: int, address: str, was_working: bool, stuck_s: float) -> None:
        self._crew.bench(address, stuck_s or LOST_REST_S)
        self._deaths[number] += was_working
        if self._deaths[number] < MAX_DEATHS:
            log.warning(
                f"Worker {address} {'is stuck' if stuck_s else 'has gone'}, so {self._names[number]} starts again."
            )
            self._waiting.append(number)
        else:
            self._give_up(number, "its workers keep dying or hanging, perhaps for lack of memory")

    def _failed(self, number: int, address: str, error: BaseException) -> None:
        self._failures[number] += 1
        self._streaks[address] += 1
        # A fault that every worker has from the start should be told at once.
        if self._results or not all(self._streaks[other] for other in self._running):
            self._crew.bench(address, min(2.0 ** min(self._streaks[address] - 2, 16), MAX_REST_S))
        if self._failures[number] < TRIES:
            self._waiting.appendleft(number)
        elif isinstance(error, BoxplaceError):
            self._give_up(number, str(error))
        else:
            log.error("This is a fault in boxplace:", exc_info=error)
            self._give_up(number, repr(error))

    def _give_up(self, number: int, cause: str) -> None:
        self._set_aside[number] = cause
        self._in_a_row += 1
        if self._results:
            log.warning(f"Set aside {self._names[number]}: {cause}")

    def _summary(self) -> str:
        numbers = sorted(self._set_aside)
        names = ", ".join(self._names[number] for number in numbers[:10]) + ", ..." * (len(numbers) > 10)
        untried = f" and {len(self._waiting):,} more" * bool(self._waiting)
        return (
            f"{self._set_aside[numbers[0]]}. Set aside: {names}{untried}. "
            f"The {len(self._results):,} that are done are kept; mend the cause and run the same command again"
        )
