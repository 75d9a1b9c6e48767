"""The `boxplace` command. Heavy imports wait until a command needs them."""

import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from boxplace.errors import BoxplaceError, explained
from boxplace.progress import log, show_progress
from boxplace.settings import AugmentSettings, PrepareSettings, Settings, TrainSettings, make_settings
from boxplace_flows.flags import parameters_of
from boxplace_flows.launching import run_flow
from boxplace_flows.signatures import with_parameters

app = typer.Typer(
    help="Puts vehicles into recorded driving scenes and writes datasets with true labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
benchmark = typer.Typer(help="Measure what was painted.", no_args_is_help=True)
app.add_typer(benchmark, name="benchmark")
StorePath = Annotated[Path, typer.Argument(help="A store from `boxplace augment`.")]


class Format(StrEnum):
    NUSCENES = "nuscenes"


@app.command()
def demo(out: Annotated[Path, typer.Option(help="Where its runs go.")] = Path("boxplace-demo")) -> None:
    """Prepare, augment, validate and export the town, offline."""
    from boxplace_flows.demo import run_demo

    log.info(f"Before and after: {run_demo(out)}")


def _flow_command(name: str, entry: str, kind: type[Settings], summary: str) -> None:
    def command(config: Path | None, **values: Any) -> None:
        from boxplace.datasets.nuscenes.tables import find_tables

        given = {key: value for key, value in values.items() if value is not None}
        # The commonest mistakes need not wait for Prefect to start.
        settings = make_settings(kind, given, config).model_dump()
        find_tables(settings["dataroot"], settings["version"])
        run_flow(entry, given | {"config": config})

    app.command(name, help=summary)(with_parameters(command, parameters_of(kind)))


_flow_command("prepare", "prepare.prepare_nuscenes", PrepareSettings, "Index a dataset and cut its training crops.")
_flow_command("train", "train.train_model", TrainSettings, "Train the box-conditioned inpainting model.")
_flow_command("augment", "augment.augment_nuscenes", AugmentSettings, "Put vehicles into a dataset's frames.")


@app.command()
def validate(store: StorePath) -> None:
    """Check a store's checksums, and run the gate on its annotations."""
    from boxplace.augmenting.validation import validate_store

    log.info(f"{store}: all {validate_store(store):,} edits pass.")


@app.command()
def export(
    store: StorePath,
    dest: Annotated[Path, typer.Argument(help="A new folder.")],
    format: Annotated[Format, typer.Option(help="The dataset format.")] = Format.NUSCENES,
    variant: Annotated[str | None, typer.Option(help="Which variant, where the store has several.")] = None,
    copy: Annotated[bool, typer.Option("--copy", help="Copy unedited sensor files instead of linking them.")] = False,
    dataroot: Annotated[Path | None, typer.Option(help="Where the source is now, if it has moved.")] = None,
) -> None:
    """Write a store and its source as one dataset."""
    from boxplace.export.nuscenes import export_nuscenes

    {Format.NUSCENES: export_nuscenes}[format](store, dest, variant, copy, dataroot)


@app.command()
def town(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    scenes: Annotated[int, typer.Option(min=1, max=10_000, help="How many scenes.")] = 2,
    frames: Annotated[int, typer.Option(min=1, max=200, help="Key frames in each scene.")] = 6,
    seed: Annotated[int, typer.Option(min=0, help="Each seed is another town.")] = 0,
) -> None:
    """Write the procedural dataset, in nuScenes format."""
    from boxplace.town.writer import write_town

    write_town(folder, scenes, frames, seed)
    log.info(f"Wrote {scenes:,} scenes of {frames:,} frames to {folder}")


@benchmark.command()
def facing(store: StorePath) -> None:
    """For a store made from the town: how many vehicles face the wrong way, judged against the town's own renders."""
    from boxplace.evaluation.facing import judge_store

    for name, tally in judge_store(store).items():
        log.info(f"{name}: {tally}")


def main() -> None:
    show_progress()
    logging.raiseExceptions = False  # As when `head` closes the pipe.
    try:
        with explained():
            app()
    except BoxplaceError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
