"""Runs Prefect tasks on Dask workers, and follows their progress."""

import logging
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import dask.config
import distributed
from dask.system import CPU_COUNT
from prefect import Task
from prefect_dask.task_runners import DaskTaskRunner

from boxplace.errors import BoxplaceError
from boxplace.progress import Progress
from boxplace.settings import PrepareSettings
from boxplace_tasks.failures import result_of

MAX_DEFAULT_WORKERS = 4
_POLL_S = 0.1


def reporter(topic: str) -> Callable[[int], None]:
    """For a task to say how much more it has done."""
    worker = distributed.get_worker()
    return lambda amount: worker.log_event(topic, amount)


class Workers(ExitStack):
    """Starts or joins its cluster when there is first work to do."""

    def __init__(self, settings: PrepareSettings) -> None:
        super().__init__()
        self._settings = settings
        self._runner: DaskTaskRunner | None = None
        self._wanted = self._started_for = 0

    def start(self, tasks: int) -> DaskTaskRunner:
        if self._runner and self._started_for < min(tasks, self._wanted):  # Too small for this step.
            self.close()
            self._runner = None
        if self._runner is None:
            logging.getLogger("distributed").setLevel(logging.ERROR)
            address, gpus = self._settings.scheduler, [] if self._settings.scheduler else _gpus()
            count = self._settings.workers or len(gpus) or min(CPU_COUNT, MAX_DEFAULT_WORKERS)
            self._wanted, self._started_for = 0 if address else count, tasks
            address = address or self.enter_context(_local_cluster(min(count, tasks))).scheduler_address
            self._runner = self.enter_context(DaskTaskRunner(address=address))
            try:
                client = self._runner.client
            except (OSError, ValueError) as error:
                raise BoxplaceError(f"{address}: no Dask scheduler answers there ({error})") from None
            if gpus:
                client.register_plugin(_OwnGpu(gpus))
        return self._runner

    def count(self, tasks: int) -> int:
        return max(len(self.start(tasks).client.nthreads()), 1)

    def map(self, task: Task[..., Any], calls: Sequence[dict[str, Any]], progress: Progress) -> list[Any]:
        """The results in the calls' order. Each call also gets a `topic` for its reporter."""
        runner, topic, amounts = self.start(len(calls)), f"boxplace-{uuid.uuid4().hex}", list[int]()
        runner.client.subscribe_topic(topic, lambda event: amounts.append(event[1]))
        futures = [runner.submit(task, call | {"topic": topic}).wrapped_future for call in calls]
        results: dict[int, Any] = {}
        while len(results) < len(futures):
            time.sleep(_POLL_S)
            for number, future in enumerate(futures):
                if number not in results and future.done():
                    results[number] = _result(future)
            while amounts:
                progress.advance(amounts.pop())
        return [results[number] for number in range(len(futures))]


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


def _gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):  # Spares a machine without the driver the seconds that torch takes to load.
        return []
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


@contextmanager
def _local_cluster(workers: int) -> Iterator[distributed.LocalCluster]:
    environment = {
        **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), max(CPU_COUNT // workers, 1)),
        "OPENBLAS_NUM_THREADS": 1,
        # By default Dask has glibc hand memory back at once, and each tensor then faults its pages in afresh.
        **dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), 1 << 28),
    }
    before = dict(os.environ)
    try:
        with (
            dask.config.set(
                {"distributed.nanny.pre-spawn-environ": environment, "distributed.worker.profile.enabled": False}
            ),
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
    finally:
        # Dask sets the workers' variables in this process too, where they would hold training to one thread.
        for name in environment:
            os.environ.pop(name, None)
        os.environ.update(before)
