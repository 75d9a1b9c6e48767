"""The `boxplace` command. Heavy imports wait until a command needs them."""

import gc
import logging
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from boxplace.destinations import new_picture
from boxplace.errors import BoxplaceError, explained
from boxplace.layer_settings import LayeredSettings, SplitSettings, SplittingSettings, TrainLayersSettings
from boxplace.progress import log, show_progress
from boxplace.settings import MAX_EDITS, AugmentSettings, PrepareSettings, TrainSettings, make_settings
from boxplace.suites.settings import SuiteSettings
from boxplace_flows.cli_benchmarks import benchmark
from boxplace_flows.commands import DatarootPath, MovedSource, PicturePath, StorePath, add_flags, flow_command, given

app = typer.Typer(
    help="Puts vehicles into recorded driving scenes and writes datasets with true labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(benchmark, name="benchmark")


@app.command()
def demo(out: Annotated[Path, typer.Option(help="Where its runs go.")] = Path("boxplace-demo")) -> None:
    """Prepare, augment, validate, export and report on the town, offline."""
    from boxplace_flows.demo import run_demo

    log.info(f"Report: {run_demo(out)}")


flow_command(
    app,
    "prepare",
    "prepare.prepare_nuscenes",
    PrepareSettings,
    "Index a dataset and prepare what augment and train take from it.",
)
flow_command(app, "train", "train.train_model", TrainSettings, "Train the box-conditioned inpainting model.")
flow_command(app, "augment", "augment.augment_nuscenes", AugmentSettings, "Put vehicles into a dataset's frames.")
flow_command(
    app, "suite", "suite.build_robustness_suite", SuiteSettings, "Build datasets that test a detector on one factor."
)


@app.command()
def score(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A suite from `boxplace suite`.")],
    results: Annotated[Path, typer.Argument(help="A folder with one nuScenes submission per variant: VARIANT.json.")],
    out: Annotated[
        Path | None, typer.Option(help="The folder for score.html and score.json.", show_default="RESULTS/score")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The least score that counts.", show_default="the control's best F1")
    ] = None,
    plan: Annotated[
        Path | None, typer.Option(help="Also write a CSV plan for augment, aimed at the weak cells.")
    ] = None,
    plan_edits: Annotated[int, typer.Option(min=1, max=MAX_EDITS, help="How many rows it should have.")] = 200,
    dataroot: MovedSource = None,
) -> None:
    """Find where a detector fails on a suite."""
    from boxplace.report.robustness import write_score
    from boxplace.scoring.aiming import training_scenes, write_plan
    from boxplace.scoring.outcomes import Judge, Suite
    from boxplace.scoring.score import make_score

    suite = Suite.open(folder, dataroot)
    if plan:
        training_scenes(suite, plan)
    judge = Judge(suite, results, threshold)
    scored = make_score(suite.manifest, judge)
    log.info("\n".join(scored.lines()))
    log.info(f"Report: {write_score(suite, judge, scored, out or results / 'score')}")
    if plan and not scored.weaknesses:
        log.info("With no weak cell to aim at, no plan is written.")
    elif plan:
        source = [str(suite.source.dataroot), "STORE", "--version", suite.source.catalogue.version]
        meshes = "" if suite.manifest.generator_digest == "built-in" else ", with the suite's --meshes"
        log.info(
            f"Planned {write_plan(suite, scored, plan, plan_edits):,} of {plan_edits:,} edits in training scenes. "
            f"Run: boxplace augment {shlex.join([*source, '--plan', str(plan)])} --generator render{meshes}"
        )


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
    from boxplace_flows.defaults import with_registry_model

    save = new_picture(picture, dataroot)
    edited = edit_picture(
        dataroot, sample, x, y, yaw_deg, category, tolerance_deg, **with_registry_model(given(values))
    )
    save(edited.picture)
    sizes = "{length_m:.2f} x {width_m:.2f} x {height_m:.2f} m"
    log.info(
        f"{picture}: " + ("a {vehicle_class} of " + sizes + " at heading {yaw_deg:.1f} deg").format(**edited.label)
    )


add_flags(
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

    from boxplace.bank.cutting import donor_files
    from boxplace.bank.matching import Bank
    from boxplace.bank.sheet import contact_sheet
    from boxplace.datasets.opening import open_dataset
    from boxplace.preparing.scene_cache import prepare_here

    settings = make_settings(PrepareSettings, given(values) | {"dataroot": dataroot})
    dataset = open_dataset(dataroot, settings.version)
    save = new_picture(picture, dataroot)
    donors = Bank(donor_files(dataset, dataset.catalogue.select(settings.split), settings.bank_scenes, prepare_here))
    save(Image.fromarray(contact_sheet(donors.table)))
    counts = ", ".join(f"{name} {count}" for name, count in donors.instances_by_class().most_common())
    log.info(f"{picture}: {len(donors.table):,} views. Vehicles: {counts or 'none'}")


add_flags(bank, "version", "split", "bank_scenes")


@app.command()
def layers(
    picture: Annotated[Path, typer.Argument(help="The picture to split.")],
    out: Annotated[Path, typer.Argument(help="A new folder for the layers.")],
    **values: Any,
) -> None:
    """Split a picture into its background and whole objects, from back to front."""
    from boxplace.splitting.pictures import split_picture
    from boxplace_flows.defaults import with_registry_model

    stack = split_picture(picture, out, **with_registry_model(given(values)))
    if not values["model"]:
        log.info("The shipped model knows only the town. For photographs, train one and give it as --model.")
    if stack.is_crowded:
        log.warning(f"{picture}: seems to show more objects than the model has layers; some stay in the background.")
    log.info(f"{out}: the background and {len(stack.classes)} objects. See {out / 'stack.png'}")


add_flags(layers, *SplittingSettings.model_fields, of=SplittingSettings)
flow_command(app, "split", "layers.split_layers", SplitSettings, "Split a dataset's vehicles into layers.")
flow_command(
    app, "layered-scenes", "layers.make_layered_scenes", LayeredSettings, "Make scenes whose layers are known."
)
flow_command(app, "train-layers", "train.train_layer_model", TrainLayersSettings, "Train a layer model on them.")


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
    val_scenes: Annotated[int, typer.Option(min=0, help="How many of the scenes are for validation.")] = 0,
) -> None:
    """Write the procedural dataset, in nuScenes format."""
    from boxplace.town.writer import write_town

    write_town(folder, scenes, frames, seed, sweeps, val_scenes)
    log.info(f"Wrote {scenes:,} scenes of {frames:,} frames to {folder}")


@app.command()
def deploy(
    workdir: Annotated[
        Path, typer.Option(envvar="BOXPLACE_WORKDIR", help="Where runs start, on the Prefect worker's machine.")
    ] = Path(),
    scheduler: Annotated[
        str | None, typer.Option(help="The Dask scheduler that runs use by default.", show_default="local workers")
    ] = None,
) -> None:
    """Register the flows on the Prefect server at PREFECT_API_URL."""
    from boxplace_flows.deploying import POOL, register

    log.info(f"Registered {', '.join(register(workdir, scheduler))}.")
    log.info(f"To serve them, run: prefect worker start --pool {POOL}")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def worker(context: typer.Context) -> None:
    """Run a Dask worker for boxplace. It takes the scheduler's address, then `dask worker`'s flags."""
    from boxplace_flows.worker import become_worker

    become_worker(context.args)


def main() -> None:
    show_progress()
    logging.raiseExceptions = False  # As when `head` closes the pipe.
    try:
        with explained():
            app()
    except BoxplaceError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        if "triton" in sys.modules:
            gc.unfreeze()  # Or it reports each of its frozen objects as a leak.
        else:
            gc.freeze()  # Or Python spends a second on its way out, looking for garbage.
