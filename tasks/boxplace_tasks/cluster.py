"""Runs Prefect tasks on Dask workers, and follows their progress."""

import logging
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any
from urllib.parse import urlsplit

import distributed
from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.settings import PREFECT_API_URL
from prefect_dask.client import PrefectDaskClient

from boxplace.errors import OutageError
from boxplace.files import cache
from boxplace.locations import Location, absolute
from boxplace.progress import Progress
from boxplace.settings import WorkerSettings
from boxplace_tasks import tls_preload  # noqa: F401 (for a scheduler at tls://)
from boxplace_tasks.crew import Crew, LostWorkerError
from boxplace_tasks.dispatch import Dispatch
from boxplace_tasks.failures import failing_plainly, result_of
from boxplace_tasks.local_cluster import OwnGpu, default_size, gpus, local_cluster, threads_each, use_threads
from boxplace_tasks.parcels import Parcel, here

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_ONE_AT_A_TIME = Lock()  # Two runs may share a worker that has several threads, and one OpenGL context.


def reporter(topic: str) -> Callable[[int], None]:
    """For a task to say how much more it has done."""
    worker = distributed.get_worker()
    return lambda amount: worker.log_event(topic, amount)


def step(function: Callable[..., Any]) -> Task[..., Any]:
    """A task for `Workers.map`."""

    @failing_plainly
    def run(call: _Call) -> Any:
        return call.make(function)

    run.__qualname__ = function.__qualname__
    # The library caches by content and resumes by itself; Prefect's own cache would go stale beside it.
    return Task(run, function.__name__, cache_policy=NO_CACHE, persist_result=False)


class Later(partial[Any]):
    """An argument that the flow works out when the call's turn comes."""


class _Call:
    """Neither Prefect nor Dask looks into it."""

    def __init__(self, arguments: Parcel, threads: int | None) -> None:
        self.arguments, self.threads = arguments, threads

    def make(self, function: Callable[..., Any]) -> Parcel:
        with _ONE_AT_A_TIME:
            if self.threads:
                use_threads(self.threads)
            return Parcel.of(function(**self.arguments.open()))


class Workers(ExitStack):
    """Starts or joins its cluster when there is first work to do."""

    def __init__(self, settings: WorkerSettings) -> None:
        super().__init__()
        self._settings = settings
        self._crew: Crew | None = None
        self._size = 0
        self._needs: dict[str, Location] = {}
        self.is_remote = bool(settings.scheduler)

    def require(self, place: Location, what: str) -> None:
        """Each worker must see it. Those of a running cluster are asked at once."""
        if what in self._needs or (isinstance(place := absolute(place), Path) and place.is_relative_to(cache())):
            return
        self._needs[what] = place
        if self.is_remote:
            crew = self.start(0)
            for address in filter(crew.is_usable, crew.present()):
                with suppress(LostWorkerError):
                    crew.check(address, self._needs)

    def start(self, tasks: int) -> Crew:
        address = self._settings.scheduler
        size = 0 if address else min(self._settings.workers or default_size(), tasks)
        if size > self._size:
            self.close()
        if self._crew is None:
            for name in ("distributed", "distributed.client"):  # What fails there is told in plainer words.
                logging.getLogger(name).setLevel(logging.CRITICAL)
            self._size = size
            try:
                address = address or self.enter_context(local_cluster(size)).scheduler_address
            except RuntimeError as error:
                raise OutageError(f"the workers did not start, perhaps for lack of memory ({error})") from None
            try:
                client = self.enter_context(PrefectDaskClient(address, set_as_default=False))
            except (OSError, ValueError) as error:
                raise OutageError(f"{address}: no Dask scheduler answers there ({error})") from None
            if size and (found := gpus()):
                client.register_plugin(OwnGpu(found))
            self._crew = Crew(client, is_local=not self.is_remote)
            self.callback(setattr, self, "_crew", None)
        return self._crew

    def count(self, tasks: int) -> int:
        crew = self.start(tasks)
        return max(min(sum(map(crew.is_usable, crew.present())), tasks), 1)

    def map(
        self,
        task: Task[..., Any],
        calls: dict[str, dict[str, Any]],
        progress: Progress,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> list[Any]:
        """The calls are named for messages, and each also gets a `topic` for its reporter. Results keep their order."""
        if not calls:
            return []
        crew, topic, amounts = self.start(len(calls)), f"boxplace-{uuid.uuid4().hex}", list[int]()
        crew.client.subscribe_topic(topic, lambda event: amounts.append(event[1]))
        threads = None if self.is_remote else threads_each(min(self._size, len(calls)))
        # Another machine cannot report to a Prefect server on this one's loopback.
        is_plain = self.is_remote and urlsplit(PREFECT_API_URL.value() or "//localhost").hostname in _LOOPBACK
        arguments = list(calls.values())

        def attempt(number: int, address: str, gone: Event) -> Any:
            crew.check(address, self._needs)
            values = {name: value() if isinstance(value, Later) else value for name, value in arguments[number].items()}
            call, worker = _Call(Parcel.of(values | {"topic": topic}), threads), crew.machine(address)
            call.arguments.deliver(here, worker)
            if is_plain:
                answer = result_of(crew.run(address, gone, task.fn, call=call))
            else:
                answer = result_of(crew.run(address, gone, task, parameters={"call": call}, return_type="state"))
            answer.deliver(worker, here)
            return answer.open()

        def show() -> None:
            while amounts:
                progress.advance(amounts.pop())

        (side := Thread(target=meanwhile)).start()
        try:
            return Dispatch(crew, list(calls), attempt).run(show)
        finally:
            side.join()
