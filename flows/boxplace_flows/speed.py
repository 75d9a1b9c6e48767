"""The flow `benchmark-speed`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from boxplace.benchmarking.settings import SpeedSettings
from boxplace.benchmarking.speed.mix import planned_crops
from boxplace.benchmarking.speed.pipeline import pipeline_rows
from boxplace.benchmarking.speed.rows import Row, table
from boxplace.benchmarking.speed.samplers import agreement_row, quality_rows, small_rows, twin_rows
from boxplace.benchmarking.speed.tables import table_rows
from boxplace.benchmarking.speed.waiting import training_rows
from boxplace.benchmarking.vouching import CASES, trial_for
from boxplace.datasets.opening import open_dataset
from boxplace.destinations import refuse_inside
from boxplace.files import home
from boxplace.models.card import TOWN_MODEL
from boxplace.models.device import describe_device
from boxplace.preparing.scene_cache import prepare_here
from boxplace.progress import log
from boxplace.settings import make_settings
from boxplace.town.writer import write_town
from boxplace_flows.declaring import settings_flow
from boxplace_flows.speed_commands import command_rows
from boxplace_tasks.tracking import tracked

_EDITS, _TRAINING_STEPS = 100, 150
_TOWN_SCENES, _TOWN_SEED = 100, 11  # No shipped weights have seen this town.


@settings_flow("benchmark-speed", SpeedSettings)
def benchmark_speed(values: dict[str, Any], config: Path | None) -> None:
    """Times boxplace against its peers and targets, on this machine's device."""
    settings, rows = make_settings(SpeedSettings, values, config), list[Row]()
    refuse_inside(work := (settings.work or home() / "speed").resolve(), settings.dataroot)
    with tracked("benchmark-speed", settings) as run:
        run.parameters({"device_name": (device := describe_device())})
        for more in _parts(settings, work):  # Each is kept at once: a later part may fail.
            log.info(table(more))
            rows += more
            run.metrics({row.key: row.value for row in more})
            run.text("figures.md", table(rows))
        verdicts = [row.is_met for row in rows if row.is_met is not None]
        run.metrics({"targets_missed": verdicts.count(False)})
    log.info(f"\n{table(rows)}\n\n{sum(verdicts)} of {len(verdicts)} targets are met on {device}.")


def _parts(settings: SpeedSettings, work: Path) -> Iterator[list[Row]]:
    """All in this process, with nothing else running, so that each has the whole device."""
    source, parts, scale = (settings.dataroot, settings.version), settings.parts, settings.scale
    edits = max(round(_EDITS * scale), 2)
    # First those that start other processes, while this one holds little memory.
    if "tables" in parts:
        yield table_rows(work, scale)
    if "commands" in parts:
        yield command_rows(*source, work, scale)
    if "pipeline" in parts:
        yield pipeline_rows(*source, edits, prepare_here)
    if "training" in parts:
        yield training_rows(*source, max(round(_TRAINING_STEPS * scale), 2), prepare_here)
    if "samplers" in parts or "twin" in parts:
        scenes, cases = (max(round(count * min(scale, 1)), 8) for count in (_TOWN_SCENES, CASES))
        if not (town := work / f"town-{_TOWN_SEED}-{scenes}").exists():
            write_town(town, scenes + 1, 1, _TOWN_SEED, val_scenes=scenes)
        crops = planned_crops(*source, edits, prepare_here)
        rows, vouched = quality_rows(trial_for(TOWN_MODEL, open_dataset(town), scenes, prepare_here, cases))
        yield [agreement_row(crops), *rows, *small_rows(crops, vouched, scale >= 1)]
        if "twin" in parts:
            yield twin_rows(crops, vouched, work, scale >= 1)
