"""Times the real command line: its start, and how it scales with workers, edits and scenes."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from boxplace.benchmarking.speed.rows import Row
from boxplace.errors import BoxplaceError
from boxplace.progress import log
from boxplace.town.writer import write_town
from boxplace_tasks.tracking import EXPERIMENT

_PROGRAM = (sys.executable, "-P", "-c", "from boxplace_flows.cli import main; main()")
_HELP_RUNS = 5
_SCENES, _FRAMES, _EDITS_PER_FRAME = 10, 12, 2.5


class _Timing(NamedTuple):
    whole_s: float
    shards_s: float  # From starting the workers to the last shard's end.
    working_s: float  # Within the shards alone.
    edits: int
    worker_bytes: float

    def __str__(self) -> str:
        return f"{self.edits:,} made in {self.working_s:.1f} s of work, {self.whole_s:.1f} s for the command"


def command_rows(dataroot: Path, version: str | None, work: Path, share: float = 1.0) -> list[Row]:
    """`share` scales the town's scenes, which are kept in `work`."""
    work.mkdir(parents=True, exist_ok=True)
    return _start_rows(dataroot.resolve(), version, work.resolve()) + _scaling_rows(work.resolve(), share)


def _start_rows(dataroot: Path, version: str | None, work: Path) -> list[Row]:
    help_s = [_run(work, {}, "--help") for _ in range(_HELP_RUNS)]
    one = (dataroot, "--edits", 1, *(("--version", version) if version else ()))
    log.info("Timing an augment of one edit")
    first, warm = (_augment(work, {}, *one) for _ in range(2))
    return [
        Row(
            "commands/help_s",
            "`boxplace --help`",
            statistics.median(help_s),
            "{:.2f} s",
            at_most=0.5,
            detail=f"the median of {_HELP_RUNS}",
        ),
        Row(
            "commands/warm_augment_s",
            "A warm `augment` of one edit",
            warm.whole_s,
            "{:.1f} s",
            at_most=20,
            detail=f"{warm}; the same edit before it, which filled the caches, took {first.whole_s:.1f} s",
        ),
    ]


def _scaling_rows(work: Path, share: float) -> list[Row]:
    frames = max(round(_FRAMES * share), 2)
    town, each = work / f"town-{_SCENES}x{frames}", round(frames * _EDITS_PER_FRAME)
    if not town.exists():
        write_town(town, _SCENES, frames)

    def augment(workers: int, edits: int, *flags: object) -> _Timing:
        return _augment(work, {"OMP_NUM_THREADS": "1"}, town, "--workers", workers, "--edits", edits, *flags)

    log.info("Timing augment on the town, by workers, edits and scenes")
    augment(2, 2)  # Prepares the town.
    one, two = augment(1, _SCENES * each), augment(2, _SCENES * each)
    tenths = {"edits": augment(1, each), "scenes": augment(1, each, "--scenes", "town-0-0000")}
    rows = [
        Row(
            "commands/two_workers",
            "2 workers against 1, one thread each: the shards",
            one.shards_s / two.shards_s,
            "{:.2f}x",
            at_least=1.7,
            detail=f"{_SCENES} shards; {one.edits} edits in {one.shards_s:.1f} s and {two.shards_s:.1f} s",
        ),
        Row(
            "commands/two_workers_whole",
            "The same with the command's start",
            one.whole_s / two.whole_s,
            "{:.2f}x",
            detail=f"{one.whole_s:.1f} s and {two.whole_s:.1f} s",
        ),
    ]
    for name, tenth in tenths.items():
        rows += [
            Row(
                f"commands/ten_times_{name}",
                f"10 times the {name}: the time within the shards",
                one.working_s / tenth.working_s,
                "{:.1f}x",
                at_most=11,
                detail=f"{one}, against {tenth}",
            ),
            Row(
                f"commands/ten_times_{name}_memory",
                f"10 times the {name}: a worker's peak memory",
                one.worker_bytes / tenth.worker_bytes,
                "{:.2f}x",
                at_most=1.1,
                detail=f"{one.worker_bytes / 1e6:,.0f} MB, against {tenth.worker_bytes / 1e6:,.0f} MB",
            ),
        ]
    return rows


def _augment(work: Path, variables: Mapping[str, str], dataroot: object, *flags: object) -> _Timing:
    from mlflow import MlflowClient

    uri = f"sqlite:///{work / 'mlflow.db'}"  # These runs are not the user's.
    with TemporaryDirectory(dir=work) as folder:
        whole_s = _run(work, {"MLFLOW_TRACKING_URI": uri, **variables}, "augment", dataroot, f"{folder}/store", *flags)
    client = MlflowClient(uri)
    experiments = [found.experiment_id for found in client.search_experiments(filter_string=f"name = '{EXPERIMENT}'")]
    metrics = client.search_runs(experiments, max_results=1)[0].data.metrics
    edits = round(metrics["edits"])
    return _Timing(
        whole_s,
        edits / metrics["edits_per_second"],
        metrics["worker_seconds"],
        edits,
        metrics["worker_peak_memory_bytes"],
    )


def _run(work: Path, variables: Mapping[str, str], *arguments: object) -> float:
    """Seconds, as for a user who has set neither a server nor threads."""
    unset = ("PREFECT_API_", "PREFECT__", "OMP_NUM_THREADS")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    words, started_s = list(map(str, arguments)), time.perf_counter()
    done = subprocess.run([*_PROGRAM, *words], cwd=work, env={**inherited, **variables}, capture_output=True, text=True)
    if done.returncode:
        raise BoxplaceError(f"`boxplace {' '.join(words)}` failed: {done.stderr.strip()[-500:]}")
    return time.perf_counter() - started_s
