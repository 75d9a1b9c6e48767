"""Local workers are forked from one process, which does their imports once, while the flow is still starting."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from multiprocessing import forkserver

PRELOADS_VARIABLE = "BOXPLACE_WORKER_IMPORTS"
# What a process reads as it starts.
WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "6640",  # As Dask sets it.
    # By default Dask has glibc hand memory back at once, and each tensor then faults its pages in afresh.
    **dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(1 << 28)),
}
_GPU_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA's, WSL's and AMD's.
_READ_BY_WORKERS = ("BOXPLACE_", "CUDA_", "HF_")
_started_with: list[dict[str, str]] = []


def has_gpu_driver() -> bool:
    return bool(shutil.which("nvidia-smi")) or any(map(os.path.exists, _GPU_FILES))


def start_nursery(*modules: str) -> str:
    """Returns at once, with the start method for workers. Only the first call's modules count."""
    if sys.platform != "linux" or has_gpu_driver():  # Neither macOS's libraries nor CUDA survive a fork.
        return "spawn"
    variables = {name: value for name, value in os.environ.items() if name.startswith(_READ_BY_WORKERS)}
    _started_with[:] = _started_with or [variables]
    if _started_with != [variables]:  # Forked workers would keep an earlier flow's.
        return "spawn"
    with default_variables(WORKER_ENVIRONMENT | {PRELOADS_VARIABLE: " ".join(modules), "PYTHONSAFEPATH": "1"}):
        forkserver.set_forkserver_preload(["boxplace_tasks.preloading"])
        forkserver.ensure_running()
    return "forkserver"


@contextmanager
def default_variables(values: Mapping[str, str]) -> Iterator[None]:
    unset = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(unset)
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)
