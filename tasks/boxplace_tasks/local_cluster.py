"""Dask workers on this machine, with a GPU or a share of the cores each."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import dask.config
import distributed
from dask.system import CPU_COUNT

from boxplace_tasks.nursery import WORKER_ENVIRONMENT, default_variables, has_gpu_driver, start_nursery

MAX_DEFAULT_WORKERS = 4


def default_size() -> int:
    return len(gpus()) or min(CPU_COUNT, MAX_DEFAULT_WORKERS)


class OwnGpu(distributed.WorkerPlugin):
    def __init__(self, gpus: list[str]) -> None:
        self.gpus = gpus

    def setup(self, worker: distributed.Worker) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus[int(str(worker.name)) % len(self.gpus)]


def use_threads(threads: int) -> None:
    cv2.setNumThreads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # For a torch that is yet to be imported.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


def threads_each(workers: int) -> int:
    """An equal share of the cores, or fewer if the user's OMP_NUM_THREADS says so."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    most = int(asked) if asked.isdecimal() else CPU_COUNT
    return max(min(CPU_COUNT // workers, most), 1)


def gpus() -> list[str]:
    if not has_gpu_driver():  # Spares a machine without one the seconds that torch takes to load.
        return []
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


@contextmanager
def local_cluster(workers: int) -> Iterator[distributed.LocalCluster]:
    config = {
        "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
        "distributed.worker.multiprocessing-method": start_nursery(),
        "distributed.worker.profile.enabled": False,
        "distributed.admin.low-level-log-length": 10,  # Or it keeps its last 1,000 messages, each with a whole shard.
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
