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
from typing import Any

from boxplace.errors import BoxplaceError
from boxplace.progress import log
from boxplace_tasks.crew import Crew, LostWorkerError, UnfitWorkerError

TRIES = 3
MAX_DEATHS = 4  # Of workers during one call. Pre-emption explains a few.
MAX_SET_ASIDE_IN_A_ROW = 5  # Then the fault is not the shards', and the rest would fail too.
UNFIT_REST_S, _LOST_REST_S = 60, 3
_POLL_S, _MAX_THREADS = 0.02, 1024
# Runs one call on one worker, until the event says that the worker has gone.
type Attempt = Callable[[int, str, Event], Any]


class Dispatch:
    def __init__(self, crew: Crew, names: Sequence[str], attempt: Attempt) -> None:
        self._crew, self._names, self._attempt = crew, names, attempt
        self._waiting = deque(range(len(names)))
        self._running: dict[str, tuple[int, Future[Any], Event]] = {}
        self._failures, self._deaths = Counter[int](), Counter[int]()
        self._results: dict[int, Any] = {}
        self._set_aside: dict[int, str] = {}
        self._in_a_row = 0

    def run(self, between: Callable[[], object]) -> list[Any]:
        """The results in the calls' order. Calls that were set aside are named once all others are done."""
        pool = ThreadPoolExecutor(_MAX_THREADS)
        try:
            while self._running or (self._waiting and self._in_a_row < MAX_SET_ASIDE_IN_A_ROW):
                present = self._crew.present()
                for address, (number, future, gone) in list(self._running.items()):
                    if future.done():
                        del self._running[address]
                        self._settle(number, address, future)
                    elif address not in present:
                        gone.set()
                for address in present:
                    if self._waiting and address not in self._running and self._crew.is_usable(address):
                        self._start(pool, address)
                between()
                time.sleep(_POLL_S)
        finally:
            for *_, gone in self._running.values():
                gone.set()
            pool.shutdown(wait=False)
        if self._set_aside:
            raise BoxplaceError(self._summary())
        return [self._results[number] for number in range(len(self._names))]

    def _start(self, pool: ThreadPoolExecutor, address: str) -> None:
        if self._in_a_row < MAX_SET_ASIDE_IN_A_ROW:
            number, gone = self._waiting.popleft(), Event()
            # The context tells Prefect which flow run the task belongs to.
            self._running[address] = number, pool.submit(copy_context().run, self._attempt, number, address, gone), gone

    def _settle(self, number: int, address: str, future: Future[Any]) -> None:
        match error := future.exception():
            case None:
                self._results[number], self._in_a_row = future.result(), 0
            case UnfitWorkerError():
                if not self._results:
                    raise error
                self._crew.bench(address, UNFIT_REST_S, f"{error}. It is left out for now.")
                self._waiting.appendleft(number)
            case LostWorkerError():
                self._crew.bench(address, _LOST_REST_S)
                self._deaths[number] += error.was_working
                if self._deaths[number] < MAX_DEATHS:
                    log.warning(f"Worker {address} has gone, so {self._names[number]} starts again.")
                    self._waiting.append(number)
                else:
                    self._give_up(number, "its workers keep dying, perhaps for lack of memory")
            case _:
                self._failures[number] += 1
                if self._failures[number] < TRIES:
                    self._waiting.appendleft(number)
                    self._crew.bench(address, self._failures[number])  # Another worker may do better.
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
