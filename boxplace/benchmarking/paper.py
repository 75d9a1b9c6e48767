"""The paper's table of conditionings, made again: one model for each row, all trained for as many steps."""

from collections.abc import Sequence
from dataclasses import replace

from boxplace.benchmarking.figures import Line, markdown
from boxplace.benchmarking.painting import Painter
from boxplace.benchmarking.placement import Placement
from boxplace.benchmarking.settings import TASKS, PaperSettings
from boxplace.settings import TrainSettings

# Omran et al., arXiv 2506.21446: mAOE and flips for replace (with FID), flip and place.
PAPER = {
    "": ("0.016 / 0% / 5.60", "", ""),
    "box-map": ("0.121 / 1.4% / 9.36", "0.364 / 7.3%", "0.220 / 4.2%"),
    "none": ("0.760 / 23.5% / 10.47", "2.381 / 76.0%", ""),
    "depth": ("0.133 / 1.7% / 7.99", "3.008 / 98.3%", ""),
    "box-depth": ("0.873 / 27.4% / 9.54", "2.259 / 72.5%", "1.575 / 50.2%"),
    "corner-tokens": ("0.196 / 2.7% / 16.70", "0.494 / 8.8%", "0.230 / 2.9%"),
    "pose-tokens": ("0.198 / 2.6% / 11.86", "0.387 / 8.1%", "0.253 / 5.0%"),
    "six-channels": ("0.124 / 1.7% / 10.45", "", ""),
    "visible-faces": ("0.151 / 2.4% / 9.86", "", ""),
    "box-map+exemplar": ("0.181 / 1.9% / 11.50", "0.864 / 19.5%", ""),
}
ROWS = tuple(filter(None, PAPER))


def training_of(settings: PaperSettings, row: str) -> TrainSettings:
    conditioning, _, exemplar = row.partition("+")
    shared = settings.model_dump(include={"dataroot", "version", "preset", "base", "steps"})
    model = (settings.out / "models" / row).resolve()
    return TrainSettings.model_validate(
        shared | {"model": model, "conditioning": conditioning, "exemplar": bool(exemplar)}
    )


def painter_of(placement: Placement, settings: PaperSettings, row: str) -> Painter:
    painter = placement.painter(row, model=training_of(settings, row).model)
    # An empty spot's depth holds no vehicle to paint.
    return replace(painter, tasks=("replace", "flip")) if row == "depth" else painter


def beside_the_paper(lines: Sequence[Line]) -> str:
    """Before verification, as the paper's figures are."""
    found = {(line.painter, line.task if line.painter else "replace"): line for line in lines if line.stage != "after"}

    def cell(row: str, task: str) -> str:
        if not (line := found.get((row, task))):
            return ""
        fid = f" / {line.figures['fid'].mean:.0f}" * (task == "replace")
        return f"{line.figures['maoe_rad'].mean:.3f} / {line.figures['flips'].mean:.1%}{fid}"

    rows = [
        [row or "real pictures", *(c for task, own in zip(TASKS, theirs, strict=True) for c in (cell(row, task), own))]
        for row, theirs in PAPER.items()
    ]
    head = ["Replace: mAOE / flips / FID", "Flip: mAOE / flips", "Place: mAOE / flips"]
    return markdown(["Conditioning", *(title for own in head for title in (own, "Paper"))], rows)
