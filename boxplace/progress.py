"""Progress as log lines, which read the same in a terminal, a file and Prefect's pages."""

import logging
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Literal, Self

log = logging.getLogger("boxplace")
INTERVAL_S = 10.0


def show_progress() -> None:
    """Prints the log's lines as they are."""
    if not log.handlers:
        log.addHandler(logging.StreamHandler(sys.stdout))
        log.setLevel(logging.INFO)
        log.propagate = False


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Progress:
    def __init__(self, label: str, total: float, unit: str, done: float = 0) -> None:
        self.label, self.total, self.unit = label, total, unit
        self.done = self._done_before = done
        self._started_s = self._shown_s = time.monotonic()

    def advance(self, amount: float = 1, note: str = "") -> None:
        self.done += amount
        now_s = time.monotonic()
        if now_s - self._shown_s >= INTERVAL_S and self._done_before < self.done < self.total:
            self._shown_s = now_s
            left_s = (now_s - self._started_s) * (self.total - self.done) / (self.done - self._done_before)
            log.info(f"{self.label}: {self.done:,.0f}/{self.total:,.0f} {self.unit}, {clock(left_s)} left{note}")

    def over[T](self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            yield item
            self.advance()


# What a run's time goes to. The checker is the verifier's feature network.
Part = Literal[
    "generator",
    "segmenter",
    "checker",
    "reading",
    "job",
    "planning",
    "casting",
    "occlusion",
    "compositing",
    "checks",
    "lidar",
    "labels",
    "store",
    "gate",
    "export",
    "other",
]


class Stopwatch:
    """Adds up the time spent in its `with` blocks, by the innermost `timed` part that this thread was in."""

    def __init__(self) -> None:
        self.parts_s: dict[str, float] = defaultdict(float)
        self._part: Part = "other"
        self._since_s = 0.0

    @property
    def elapsed_s(self) -> float:
        return sum(self.parts_s.values())

    def turn_to(self, part: Part) -> Part:
        """Gives the part that it was on."""
        before, now_s = self._part, time.perf_counter()
        self.parts_s[before] += now_s - self._since_s
        self._part, self._since_s = part, now_s
        return before

    def __enter__(self) -> Self:
        self._since_s, self._token = time.perf_counter(), _running.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.turn_to("other")
        _running.reset(self._token)


_running: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextmanager
def timed(part: Part) -> Iterator[None]:
    """A block or a decorator. It does nothing unless a stopwatch runs."""
    watch = _running.get()
    before = watch.turn_to(part) if watch else part
    try:
        yield
    finally:
        if watch:
            watch.turn_to(before)
