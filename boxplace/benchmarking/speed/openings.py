"""Times one way of opening a dataroot, as a program, so that no other work's memory or caches count."""

import json
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s ({self.cpu_s:.2f} s of CPU) and {self.peak_bytes / 1e9:.2f} GB"


def cost_of(way: str, tables: Path, home: Path) -> Cost:
    """Without the time to import the library that is timed."""
    command = [sys.executable, "-m", __name__, way, str(tables)]
    done = subprocess.run(command, env=os.environ | {"BOXPLACE_HOME": str(home)}, stdout=subprocess.PIPE, check=True)
    return Cost(*json.loads(done.stdout.splitlines()[-1]))


def _opening(way: str, tables: Path) -> Callable[[], object]:
    if way == "devkit":
        from nuscenes import NuScenes

        return lambda: NuScenes(tables.name, str(tables.parent), verbose=False)
    from boxplace.datasets.opening import open_dataset

    def read() -> object:
        dataset = open_dataset(tables.parent, tables.name)
        if way == "roads":
            dataset.cut_roads(dataset.catalogue.scenes)
        return dataset.frames(dataset.catalogue.scenes[-1])

    return read


def _peak_bytes() -> int:
    """On Linux, ru_maxrss starts from the parent's."""
    if sys.platform == "linux":
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    opening = _opening(sys.argv[1], Path(sys.argv[2]))
    started_s, started_cpu_s = time.perf_counter(), time.process_time()
    _opened = opening()  # Held, since freeing it is no part of opening.
    print(json.dumps([time.perf_counter() - started_s, time.process_time() - started_cpu_s, _peak_bytes()]), flush=True)
    os._exit(0)
