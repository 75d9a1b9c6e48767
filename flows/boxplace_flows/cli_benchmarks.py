"""`boxplace benchmark`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from boxplace.benchmarking.settings import (
    NightlySettings,
    PaperSettings,
    PlacementSettings,
    SpeedSettings,
    UsefulnessSettings,
)
from boxplace.files import home
from boxplace.layer_settings import SplittingSettings
from boxplace.progress import log
from boxplace.settings import AugmentSettings, make_settings
from boxplace_flows.commands import DatarootPath, StorePath, add_flags, flow_command, given

benchmark = typer.Typer(help="Measure what was painted.", no_args_is_help=True)


_PLACEMENT = "benchmarks.benchmark_placement", PlacementSettings
flow_command(benchmark, "replace", *_PLACEMENT, "Paint real vehicles anew, in their own boxes.", tasks="replace")
flow_command(benchmark, "flip", *_PLACEMENT, "Paint real vehicles turned round.", tasks="flip")
flow_command(benchmark, "place", *_PLACEMENT, "Paint cars on open road, at eight headings.", tasks="place")
flow_command(benchmark, "placement", *_PLACEMENT, "All three of the paper's tasks: replace, flip and place.")
flow_command(
    benchmark,
    "paper",
    "benchmarks.benchmark_paper",
    PaperSettings,
    "Train a model for each of the paper's conditionings, and make its table again.",
)
flow_command(
    benchmark,
    "usefulness",
    "benchmarks.benchmark_usefulness",
    UsefulnessSettings,
    "Whether each generator's cars help a model with headings that its real data lacks.",
)
flow_command(
    benchmark,
    "nightly",
    "benchmarks.nightly_benchmark",
    NightlySettings,
    "The three tasks on fixed cases. It fails if a figure has fallen behind earlier runs.",
)
flow_command(
    benchmark,
    "speed",
    "speed.benchmark_speed",
    SpeedSettings,
    "Check this machine's device, and time boxplace on it against stock diffusers and its targets.",
)


@benchmark.command()
def detector(
    out: Annotated[Path, typer.Argument(help="The folder of a benchmark that ran with --for-detector.")],
    results: Annotated[Path, typer.Argument(help="Your detector's results on OUT/dataroot, as a nuScenes submission.")],
) -> None:
    """The paper's figures, with your own detector as the judge."""
    from boxplace.benchmarking.detectors import judge_by_results
    from boxplace.benchmarking.figures import table

    lines, note = judge_by_results(out, results)
    log.info(f"{table(lines)}\n\n{note}")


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
    from boxplace_flows.defaults import with_registry_model

    fixed = {"dataroot": dataroot, "store": home() / "unused", "tracks": False}
    for name, (count, share) in measure_verification(
        make_settings(AugmentSettings, with_registry_model(given(values)) | fixed)
    ).items():
        log.info(f"{name}: {share:.1%} of {count:,} rejected")


add_flags(verification, "version", "split", "edits", "seed", "generator", "model", "headings", "max_per_frame")


@benchmark.command()
def layers(
    scenes: Annotated[int, typer.Option(min=2, max=100_000, help="How many unseen town scenes to split.")] = 200,
    **values: Any,
) -> None:
    """How well a layer model splits the town, and what each of its parts adds."""
    from boxplace.benchmarking.layers.splits import measure_splits

    log.info(measure_splits(_layer_model(values), scenes))


@benchmark.command()
def layer_uses(
    scenes: Annotated[int, typer.Option(min=1, max=1000, help="How many drives through the town to record.")] = 8,
    **values: Any,
) -> None:
    """What a layer model does for remove and for the bank, against the town's true pictures."""
    from boxplace.benchmarking.layers.uses import measure_uses

    log.info(measure_uses(_layer_model(values), scenes))


def _layer_model(values: dict[str, Any]) -> Path:
    from boxplace.splitting.models import layer_model_folder
    from boxplace_flows.defaults import with_registry_model

    return layer_model_folder(make_settings(SplittingSettings, with_registry_model(given(values))).model)


add_flags(layers, "model", of=SplittingSettings)
add_flags(layer_uses, "model", of=SplittingSettings)


@benchmark.command()
def lidar(store: StorePath) -> None:
    """New vehicles' lidar and radar returns against real ones', and the time that a sweep took."""
    from boxplace.evaluation.lidar import measure_returns

    table, sweep_ms = measure_returns(store)
    log.info(f"{table.round(2).to_string()}\nAll work on the lidar took {sweep_ms:.1f} ms for each edited sweep.")


@benchmark.command()
def occlusion(store: StorePath) -> None:
    """For a store made from the town: how much of the walls, posts and trees in front was painted over."""
    from boxplace.evaluation.occlusion import measure_occlusion

    counts = measure_occlusion(store)
    share = counts["painted_over"] / max(counts["pixels"], 1)
    log.info("{:.2%} of {pixels:,} pixels in front of {views:,} views were painted over.".format(share, **counts))
