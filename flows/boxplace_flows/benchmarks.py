"""The benchmarks' flows, of which `nightly-benchmark` is a deployment."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from boxplace.arrays import Pixels
from boxplace.benchmarking import paper
from boxplace.benchmarking.detectors import DATAROOT, write_tables
from boxplace.benchmarking.figures import flat, table
from boxplace.benchmarking.history import SPEED, regressions
from boxplace.benchmarking.placement import Outcome, Placement, benchmark_generator
from boxplace.benchmarking.settings import NightlySettings, PaperSettings, PlacementSettings, UsefulnessSettings
from boxplace.benchmarking.usefulness import study
from boxplace.datasets.opening import open_dataset
from boxplace.destinations import refuse_inside, refuse_occupied
from boxplace.drafts import staged
from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.models.device import describe_device
from boxplace.progress import Progress, log
from boxplace.settings import make_settings
from boxplace_flows.declaring import settings_flow
from boxplace_flows.defaults import with_config, with_dataset, with_registry_model
from boxplace_flows.prepare import cut_crops, prepare_on
from boxplace_tasks.benchmarks import spread_on, train_row
from boxplace_tasks.cluster import Workers
from boxplace_tasks.tracking import Run, tracked

HISTORY_RUNS = 30


@settings_flow("benchmark-placement", PlacementSettings)
def benchmark_placement(values: dict[str, Any], config: Path | None) -> None:
    """Runs the paper's tasks on one generator."""
    settings = make_settings(PlacementSettings, with_registry_model(values, config), config)
    if settings.for_detector and not settings.out:
        raise BoxplaceError("for_detector: needs --out")
    with _new_folder(settings) as out, tracked("benchmark", settings) as run, Workers(settings) as workers:
        dataroot = out / DATAROOT if out and settings.for_detector else None
        outcome = benchmark_generator(settings, partial(prepare_on, workers), partial(spread_on, workers), dataroot)
        if out and dataroot:
            write_tables(open_dataset(settings.dataroot, settings.version), outcome.rows, out)
        run.metrics(flat(outcome.lines))
        _tell(run, out, [table(outcome.lines), *outcome.notes], outcome.sheets)


@contextmanager
def _new_folder(settings: PlacementSettings) -> Iterator[Path | None]:
    if not settings.out:
        yield None
        return
    refuse_inside(settings.out, settings.dataroot)
    refuse_occupied(settings.out, "benchmark")
    with staged(settings.out.resolve()) as draft:
        draft.mkdir()
        yield draft


def _own_folder(out: Path, dataroot: Path, sign: str) -> None:
    """A run that resumes finds `sign` there."""
    refuse_inside(out, dataroot)
    if not (out / sign).is_dir():
        refuse_occupied(out, "benchmark")


def _tell(run: Run, out: Path | None, paragraphs: list[str], sheets: Mapping[str, Pixels]) -> None:
    log.info(text := "\n\n".join(paragraphs))
    run.text("figures.md", text)
    for name, pixels in sheets.items():
        run.picture(f"{name}.png", pixels)
        if out:
            Image.fromarray(pixels).save(out / f"{name}.png")
    if out:
        (out / "figures.md").write_text(text + "\n", "utf-8")


@settings_flow("benchmark-paper", PaperSettings)
def benchmark_paper(values: dict[str, Any], config: Path | None) -> None:
    """Trains a model for each of the paper's conditionings, and makes its table again."""
    settings = make_settings(PaperSettings, values, config)
    _own_folder(settings.out, settings.dataroot, "models")
    with tracked("benchmark-paper", settings) as run, Workers(settings) as workers:
        placement = Placement(settings, partial(prepare_on, workers))
        dataset = placement.dataset
        if not (scenes := [s for s in dataset.catalogue.scenes if not s.held_out and s not in placement.scenes]):
            raise BoxplaceError(f"{settings.dataroot}: needs training scenes besides those to test on")
        settings.out.mkdir(parents=True, exist_ok=True)
        crops = {name: cut_crops(workers, dataset, scenes, name) for name in ("box-map", "depth")}
        calls = {
            row: {
                "settings": paper.training_of(settings, row),
                "crop_files": crops.get(row, crops["box-map"]),
                "scenes": scenes,
            }
            for row in paper.ROWS
        }
        workers.require(settings.out.resolve(), "the benchmark's folder")
        workers.map(train_row, calls, Progress("Training", len(calls), "models"))
        painters = [paper.painter_of(placement, settings, row) for row in paper.ROWS]
        outcome = placement.run(painters, spread=partial(spread_on, workers), featured=["replace"])
        run.metrics(flat(outcome.lines, by_painter=True))
        outcome.rows.to_csv(settings.out / "paintings.csv", index=False)
        tables = [paper.beside_the_paper(outcome.lines), table(outcome.lines)]
        _tell(run, settings.out, [*tables, *outcome.notes], outcome.sheets)


@settings_flow("benchmark-usefulness", UsefulnessSettings)
def benchmark_usefulness(values: dict[str, Any], config: Path | None) -> None:
    """Measures whether each generator's cars help a model with headings that its real data lacks."""
    settings = make_settings(UsefulnessSettings, values, config)
    _own_folder(settings.out, settings.dataroot, "model")
    with tracked("benchmark-usefulness", settings) as run, Workers(settings) as workers:
        found = study(settings, partial(prepare_on, workers), partial(spread_on, workers), run)
        run.metrics({f"{name}/{key}": one.mean for name, arm in found.arms.items() for key, one in arm.figures.items()})
        _tell(run, settings.out, [found.table(), found.note], {"additions": found.sheet})


@settings_flow("nightly-benchmark", NightlySettings)
def nightly_benchmark(values: dict[str, Any], config: Path | None) -> None:
    """Runs the paper's tasks on fixed cases, and fails if quality or speed has fallen behind earlier runs."""
    given = with_config(values, config)
    if given.get("generator", "diffusion") == "diffusion" and "model" not in given and os.environ.get("BOXPLACE_MODEL"):
        values = values | {"model": os.environ["BOXPLACE_MODEL"]}
    settings = make_settings(NightlySettings, with_registry_model(with_dataset(values, config), config), config)
    if settings.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if not (device := describe_device()).startswith(settings.device):
        raise BoxplaceError(f"device: {settings.device} is asked for, but this process has {device}")
    with tracked("nightly-benchmark", settings) as run:
        outcome = benchmark_generator(settings)  # In this process, so that its speed is that of one device.
        figures = flat(outcome.lines) | {SPEED: _speed(outcome)}
        series = digest(
            outcome.setup, device, settings.model_dump(include={"generator", "seeds", "fast", "sampling_steps"})
        )
        history = run.earlier("series", series, HISTORY_RUNS)
        run.parameters({"series": series, "device_name": device})
        run.metrics(figures)
        against = f"Compared with {len(history)} earlier runs that had these cases, this judge and this device."
        speed = f"{figures[SPEED]:.1f} paintings a second on {device}."
        _tell(run, None, [table(outcome.lines), *outcome.notes, speed, against], outcome.sheets)
        if behind := list(regressions(figures, history)):
            raise BoxplaceError(f"fallen behind its history: {'; '.join(behind)}")


def _speed(outcome: Outcome) -> float:
    """The median leaves out warming up, and moments when the machine was busy."""
    return float(1 / outcome.rows.loc[outcome.rows["seconds"] > 0, "seconds"].median())
