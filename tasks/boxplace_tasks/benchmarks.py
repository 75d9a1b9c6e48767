"""The benchmarks' tasks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boxplace.benchmarking.placement import Work
from boxplace.datasets.catalogue import SceneEntry
from boxplace.progress import Progress
from boxplace.settings import TrainSettings
from boxplace.training.inpainting import train
from boxplace_tasks.cluster import Workers, reporter, step
from boxplace_tasks.tracking import tracked


@step
def benchmark_part(work: Work, topic: str) -> Any:
    return work(reporter(topic))


def spread_on(workers: Workers, works: Sequence[Work], progress: Progress) -> list[Any]:
    return workers.map(benchmark_part, {f"part {n}": {"work": work} for n, work in enumerate(works, 1)}, progress)


@step
def train_row(settings: TrainSettings, crop_files: Sequence[Path], scenes: Sequence[SceneEntry], topic: str) -> None:
    with tracked("train", settings) as run:
        train(settings, crop_files, scenes, run)
    reporter(topic)(1)
