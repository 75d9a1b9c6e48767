"""Runs Prefect tasks on Dask workers, and follows their progress."""

import logging
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import cv2
import dask.config
import distributed
from dask.system import CPU_COUNT
from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect_dask.task_runners import DaskTaskRunner

from boxplace.errors import BoxplaceError
from boxplace.progress import Progress
from boxplace.settings import PrepareSettings
from boxplace_tasks.failures import result_of
from boxplace_tasks.nursery import WORKER_ENVIRONMENT, default_variables, has_gpu_driver, start_nursery

MAX_DEFAULT_WORKERS = 4
_POLL_S = 0.02


def reporter(topic: str) -> Callable[[int], None]:
    """For a task to say how much more it has done."""
    worker = distributed.get_worker()
    return lambda amount: worker.log_event(topic, amount)


class _Call:
    """Keeps a task's arguments from Prefect and Dask, which would search each slot of a shard for futures."""

    def __init__(self, arguments: dict[str, Any], threads: int | None) -> None:
        self.arguments, self.threads = arguments, threads


def step(function: Callable[..., Any]) -> Task[..., Any]:
    """A task for `Workers.map`."""

    def run(call: _Call) -> Any:
        if call.threads:
            _use_threads(call.threads)
        return function(**call.arguments)

    run.__qualname__ = function.__qualname__
    # The library caches by content and resumes by itself; Prefect's own cache would go stale beside it.
    return Task(run, function.__name__, cache_policy=NO_CACHE, persist_result=False)


class Workers(ExitStack):
    """Starts or joins its cluster when there is first work to do."""

    def __init__(self, settings: PrepareSettings) -> None:
        super().__init__()
        self._settings = settings
        self._runner: DaskTaskRunner | None = None
        self._size = 0

    def start(self, tasks: int) -> DaskTaskRunner:
        address, gpus = self._settings.scheduler, [] if self._settings.scheduler else _gpus()
        size = 0 if address else min(self._settings.workers or len(gpus) or min(CPU_COUNT, MAX_DEFAULT_WORKERS), tasks)
        if size > self._size:
            self.close()
        if self._runner is None:
            logging.getLogger("distributed").setLevel(logging.ERROR)
            self._size = size
            address = address or self.enter_context(_local_cluster(size)).scheduler_address
            self._runner = self.enter_context(DaskTaskRunner(address=address))
            self.callback(setattr, self, "_runner", None)
            try:
                client = self._runner.client
            except (OSError, ValueError) as error:
                raise BoxplaceError(f"{address}: no Dask scheduler answers there ({error})") from None
            if gpus:
                client.register_plugin(_OwnGpu(gpus))
        return self._runner

    def count(self, tasks: int) -> int:
        return max(min(len(self.start(tasks).client.nthreads()), tasks), 1)

    def map(
        self,
        task: Task[..., Any],
        calls: Sequence[dict[str, Any]],
        progress: Progress,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> list[Any]:
        """The results in the calls' order. Each call also gets a `topic` for its reporter."""
        if not calls:
            return []
        runner, topic, amounts = self.start(len(calls)), f"boxplace-{uuid.uuid4().hex}", list[int]()
        runner.client.subscribe_topic(topic, lambda event: amounts.append(event[1]))
        threads = _threads_each(min(self._size, len(calls))) if self._size else None
        sealed = ({"call": _Call(call | {"topic": topic}, threads)} for call in calls)
        pending = {number: runner.submit(task, call).wrapped_future for number, call in enumerate(sealed)}
        meanwhile()
        results: dict[int, Any] = {}
        while pending:
            time.sleep(_POLL_S)
            for number in [number for number, future in pending.items() if future.done()]:
                results[number] = _result(pending.pop(number))
            while amounts:
                progress.advance(amounts.pop())
        return [results[number] for number in range(len(calls))]


def _result(future: distributed.Future[Any]) -> Any:
    try:
        return result_of(future.result())
    except distributed.KilledWorker:
        raise BoxplaceError("workers keep dying, perhaps for lack of memory; run it again with fewer") from None


class _OwnGpu(distributed.WorkerPlugin):
    def __init__(self, gpus: list[str]) -> None:
        self.gpus = gpus

    def setup(self, worker: distributed.Worker) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus[int(str(worker.name)) % len(self.gpus)]


def _use_threads(threads: int) -> None:
    cv2.setNumThreads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # For a torch that is yet to be imported.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


def _threads_each(workers: int) -> int:
    """An equal share of the cores, or fewer if the user's OMP_NUM_THREADS says so."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    most = int(asked) if asked.isdecimal() else CPU_COUNT
    return max(min(CPU_COUNT // workers, most), 1)


def _gpus() -> list[str]:
    if not has_gpu_driver():  # Spares a machine without one the seconds that torch takes to load.
        return []
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


@contextmanager
def _local_cluster(workers: int) -> Iterator[distributed.LocalCluster]:
    config = {
        "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
        "distributed.worker.multiprocessing-method": start_nursery(),
        "distributed.worker.profile.enabled": False,
    }
    with (
        default_variables(WORKER_ENVIRONMENT),  # Or Dask would leave them set in this process.
        dask.config.set(config),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # A model is no data that Dask could spill.
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster
