"""The `boxplace` command. Heavy imports wait until a command needs them."""

import inspect
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from boxplace.errors import BoxplaceError, explained
from boxplace.files import home, new_picture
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
DatarootPath = Annotated[Path, typer.Argument(help="The source dataset. It is only read.")]
MovedSource = Annotated[Path | None, typer.Option(help="Where the source is now, if it has moved.")]
PicturePath = Annotated[Path, typer.Argument(help="The .png or .jpg file to write.")]


@app.command()
def demo(out: Annotated[Path, typer.Option(help="Where its runs go.")] = Path("boxplace-demo")) -> None:
    """Prepare, augment, validate, export and report on the town, offline."""
    from boxplace_flows.demo import run_demo

    log.info(f"Report: {run_demo(out)}")


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _add_flags(command: Callable[..., None], *names: str) -> None:
    """Replaces a command's `**values` with some of augment's flags."""
    own = [
        (p.name, p.annotation, p.default) for p in inspect.signature(command).parameters.values() if p.name != "values"
    ]
    with_parameters(command, own + [flag for flag in parameters_of(AugmentSettings) if flag[0] in names])


def _flow_command(name: str, entry: str, kind: type[Settings], summary: str) -> None:
    def command(config: Path | None, **values: Any) -> None:
        from boxplace.datasets.opening import locate

        given = _given(values)
        # The commonest mistakes need not wait for Prefect to start.
        settings = make_settings(kind, given, config).model_dump()
        locate(settings["dataroot"], settings["version"])
        run_flow(entry, given | {"config": config})

    app.command(name, help=summary)(with_parameters(command, parameters_of(kind)))


_flow_command(
    "prepare",
    "prepare.prepare_nuscenes",
    PrepareSettings,
    "Index a dataset and prepare what augment and train take from it.",
)
_flow_command("train", "train.train_model", TrainSettings, "Train the box-conditioned inpainting model.")
_flow_command("augment", "augment.augment_nuscenes", AugmentSettings, "Put vehicles into a dataset's frames.")


@app.command()
def edit(
    dataroot: DatarootPath,
    sample: Annotated[str, typer.Argument(help="A sample token, or a KITTI frame's number.")],
    picture: PicturePath,
    x: Annotated[float, typer.Option(help="Metres ahead of the ego vehicle.")],
    y: Annotated[float, typer.Option(help="Metres to its left.")],
    yaw_deg: Annotated[float, typer.Option(help="The heading, anticlockwise from straight ahead.")],
    category: Annotated[str, typer.Option(help="The vehicle's class.")] = "car",
    tolerance_deg: Annotated[
        float | None, typer.Option(help="How far it may turn to fit a donor.", show_default="3")
    ] = None,
    **values: Any,
) -> None:
    """Make one picture from one pose."""
    from boxplace.editing import edit_picture

    with new_picture(picture, dataroot) as draft:
        edited = edit_picture(dataroot, sample, x, y, yaw_deg, category, tolerance_deg, **_given(values))
        edited.picture.save(draft)
    sizes = "{length_m:.2f} x {width_m:.2f} x {height_m:.2f} m"
    log.info(
        f"{picture}: " + ("a {vehicle_class} of " + sizes + " at heading {yaw_deg:.1f} deg").format(**edited.label)
    )


_add_flags(
    edit,
    "version",
    "generator",
    "model",
    "meshes",
    "repaint",
    "repaint_base",
    "repaint_controlnet",
    "seed",
    "bank_scenes",
)


@app.command()
def bank(dataroot: DatarootPath, picture: PicturePath, **values: Any) -> None:
    """Show the donors that transplant would use, as a contact sheet."""
    from PIL import Image

    from boxplace.bank.cutting import cut_donors
    from boxplace.bank.matching import Bank
    from boxplace.bank.sheet import contact_sheet
    from boxplace.datasets.opening import open_dataset
    from boxplace.preparing.scene_cache import prepare_here

    settings = make_settings(PrepareSettings, _given(values) | {"dataroot": dataroot})
    dataset = open_dataset(dataroot, settings.version)
    with new_picture(picture, dataroot) as draft:
        scenes = dataset.catalogue.donors_for(dataset.catalogue.select(settings.split), settings.bank_scenes)
        donors = Bank(prepare_here(cut_donors, dataset, scenes, "donors"))
        Image.fromarray(contact_sheet(donors.table)).save(draft)
    counts = ", ".join(f"{name} {count}" for name, count in donors.instances_by_class().most_common())
    log.info(f"{picture}: {len(donors.table):,} views. Vehicles: {counts or 'none'}")


_add_flags(bank, "version", "split", "bank_scenes")


@app.command()
def validate(store: StorePath) -> None:
    """Check a store's checksums, and run the gate on its annotations."""
    from boxplace.augmenting.validation import validate_store

    log.info(f"{store}: all {validate_store(store):,} edits pass.")


@app.command()
def export(
    store: StorePath,
    dest: Annotated[Path, typer.Argument(help="A new folder.")],
    format: Annotated[
        Literal["nuscenes", "kitti", "coco"] | None, typer.Option(help="By default the source's.", case_sensitive=False)
    ] = None,
    variant: Annotated[str | None, typer.Option(help="Which variant, where the store has several.")] = None,
    copy: Annotated[bool, typer.Option("--copy", help="Copy unedited sensor files instead of linking them.")] = False,
    dataroot: MovedSource = None,
    edited_only: Annotated[
        bool, typer.Option("--edited-only", help="In another format: only the edited frames.")
    ] = False,
    boxes_only: Annotated[bool, typer.Option("--boxes-only", help="For coco: no masks, which take time.")] = False,
) -> None:
    """Write a store and its source as one dataset."""
    from boxplace.export import exporting

    exporting.export(store, dest, format, variant, copy, dataroot, edited_only, boxes_only)


@app.command()
def report(
    store: StorePath,
    out: Annotated[Path | None, typer.Option(help="The page to write.", show_default="STORE.html")] = None,
    dataroot: MovedSource = None,
) -> None:
    """Write one offline HTML page about a store."""
    from boxplace.report.page import write_report

    log.info(f"Report: {write_report(store, out, dataroot)}")


@app.command()
def town(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    scenes: Annotated[int, typer.Option(min=1, max=10_000, help="How many scenes.")] = 2,
    frames: Annotated[int, typer.Option(min=1, max=200, help="Key frames in each scene.")] = 6,
    seed: Annotated[int, typer.Option(min=0, help="Each seed is another town.")] = 0,
    sweeps: Annotated[bool, typer.Option("--sweeps", help="Also record between the key frames.")] = False,
) -> None:
    """Write the procedural dataset, in nuScenes format."""
    from boxplace.town.writer import write_town

    write_town(folder, scenes, frames, seed, sweeps)
    log.info(f"Wrote {scenes:,} scenes of {frames:,} frames to {folder}")


@benchmark.command()
def facing(store: StorePath) -> None:
    """For a store made from the town: how many vehicles face the wrong way, judged against the town's own renders."""
    from boxplace.evaluation.facing import judge_store

    for name, tally in judge_store(store).items():
        log.info(f"{name}: {tally}")


@benchmark.command()
def realism(
    store: StorePath, edits: Annotated[int, typer.Option(min=20, help="The most edits to judge.")] = 200
) -> None:
    """How often a COCO detector finds the new vehicles, and how well a probe tells them from real ones."""
    from boxplace.evaluation.realism import measure_realism

    for kind, figures in measure_realism(store, edits).items():
        log.info(f"{kind}: " + ", ".join(f"{name} {value:.3g}" for name, value in figures.items()))


@benchmark.command()
def verification(dataroot: DatarootPath, **values: Any) -> None:
    """How many good paintings verification rejects, and how many with a fault put in."""
    from boxplace.evaluation.verification import measure_verification

    fixed = {"dataroot": dataroot, "store": home() / "unused", "tracks": False}
    for name, (count, share) in measure_verification(make_settings(AugmentSettings, _given(values) | fixed)).items():
        log.info(f"{name}: {share:.1%} of {count:,} rejected")


_add_flags(verification, "version", "split", "edits", "seed", "generator", "model", "headings", "max_per_frame")


@benchmark.command()
def lidar(store: StorePath) -> None:
    """New vehicles' lidar and radar returns against real ones', and the time that a sweep took."""
    from boxplace.evaluation.lidar import measure_returns

    table, sweep_ms = measure_returns(store)
    log.info(f"{table.round(2).to_string()}\nEditing a lidar sweep took {sweep_ms:.1f} ms.")


@benchmark.command()
def occlusion(store: StorePath) -> None:
    """For a store made from the town: how much of the walls, posts and trees in front was painted over."""
    from boxplace.evaluation.occlusion import measure_occlusion

    counts = measure_occlusion(store)
    share = counts["painted_over"] / max(counts["pixels"], 1)
    log.info("{:.2%} of {pixels:,} pixels in front of {views:,} views were painted over.".format(share, **counts))


def main() -> None:
    show_progress()
    logging.raiseExceptions = False  # As when `head` closes the pipe.
    try:
        with explained():
            app()
    except BoxplaceError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
