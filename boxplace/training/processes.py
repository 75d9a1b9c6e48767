"""Runs the training loop here, or in one process per GPU of this machine."""

import gc
import logging
import os
import socket
import tempfile
from collections.abc import Callable
from datetime import timedelta
from multiprocessing import get_context
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.spawn import ProcessExitedException, start_processes

from boxplace.arrays import Pixels
from boxplace.errors import BoxplaceError, explained
from boxplace.progress import log
from boxplace.settings import LoopSettings
from boxplace.training.loop import Loop, Tracker

_POLL_S = 0.2
_PATIENCE = timedelta(hours=1)  # The others wait while the first writes a checkpoint.


def run_stage(stage: Callable[[], Loop[Any]], settings: LoopSettings, tracker: Tracker) -> None:
    if settings.gpus == 1:
        stage().run(tracker)
        gc.collect()  # accelerate's wrapper keeps the model in a cycle, and the next stage needs its memory.
        torch.cuda.empty_cache()
        return
    queue = get_context("spawn").SimpleQueue()
    receivers: dict[str, Any] = {"metrics": tracker.metrics, "picture": tracker.picture, "log": log.info}
    with tempfile.TemporaryDirectory() as folder:
        arguments = Path(folder, "meeting"), queue, stage, settings
        group = start_processes(_work, arguments, settings.gpus, join=False)
        try:
            while not (group.join(_POLL_S) and queue.empty()):
                while not queue.empty():
                    kind, *values = queue.get()
                    if kind == "error":
                        raise BoxplaceError(*values)
                    receivers[kind](*values)
        except ProcessExitedException as error:
            raise BoxplaceError(f"{settings.model}: {error}, perhaps for lack of memory") from None
        finally:
            for process in group.processes:
                process.kill()


class _Relay(logging.Handler):
    """Hands the first process's figures, pictures and log lines to the one that started it."""

    def __init__(self, queue: SimpleQueue[Any], is_first: bool) -> None:
        super().__init__()
        self._put = queue.put if is_first else lambda _: None

    def metrics(self, values: dict[str, float], step: int = 0) -> None:
        self._put(("metrics", values, step))

    def picture(self, name: str, pixels: Pixels) -> None:
        self._put(("picture", name, pixels))

    def emit(self, record: logging.LogRecord) -> None:
        self._put(("log", record.getMessage()))


def _work(
    rank: int, meeting: Path, queue: SimpleQueue[Any], stage: Callable[[], Loop[Any]], settings: LoopSettings
) -> None:
    relay = _Relay(queue, is_first=rank == 0)
    log.handlers, log.propagate = [relay], False
    log.setLevel(logging.INFO)
    threads = max(torch.get_num_threads() // settings.gpus, 1)
    torch.set_num_threads(threads)
    # They meet through a file and talk over loopback: torch's own launchers listen on every interface.
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback)
    os.environ |= dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)) | {"OMP_NUM_THREADS": str(threads)}
    os.environ |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(settings.gpus))
    if has_gpus := torch.cuda.is_available():
        torch.cuda.set_device(rank)
    torch.distributed.init_process_group(
        "nccl" if has_gpus else "gloo", meeting.as_uri(), _PATIENCE, world_size=settings.gpus, rank=rank
    )
    try:
        with explained():
            stage().run(relay)
    except BoxplaceError as error:
        queue.put(("error", str(error)))
    torch.distributed.destroy_process_group()
