"""Progress as log lines, which read the same in a terminal, a file and Prefect's pages."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

log = logging.getLogger("boxplace")
INTERVAL_S = 10.0
T = TypeVar("T")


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

    def over(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            yield item
            self.advance()


class Stopwatch:
    """Adds up the time spent in its `with` blocks."""

    def __init__(self) -> None:
        self.elapsed_s = 0.0

    def __enter__(self) -> None:
        self._started_s = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self.elapsed_s += time.monotonic() - self._started_s
