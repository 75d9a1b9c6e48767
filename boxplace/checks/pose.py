"""The pose checker: two linear models, trained on the user's real vehicles, of whether one is there and faces ahead."""

import json
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from boxplace.arrays import Floats, Ints
from boxplace.checks.glances import Glance, real_glances
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame
from boxplace.datasets.index import Dataset
from boxplace.drafts import staged
from boxplace.errors import BoxplaceError
from boxplace.files import cache, digest
from boxplace.preparing.scene_cache import Prepare, ScenePart, cached_rows, read_rows
from boxplace.town.layout import are_town

POSE_FORMAT = 2
CHECKER_FORMAT = 1  # It changes with the training, since trained checkers are kept.
MIN_VEHICLES = 10
FOLDS = 8
CAUGHT_SHARE = 0.98  # Of unseen real vehicles, labelled backwards, by the margin.
MIN_MARGIN = 1.0  # In log odds.
_MIN_HEIGHT_RAD = math.radians(1.8)
_MAX_VIEWS = 8000
_SIDE_WEIGHT = 3  # The contrast between nose and tail is fainter than the look of one end.
_NUMBERS = pa.list_(pa.float32())
_SCHEMA = pa.schema({"instance": pa.string()} | dict.fromkeys(("facing", "vehicle", "empty"), _NUMBERS))


def describe(glance: Glance, for_town: bool) -> tuple[Floats, Floats]:
    """Features that change sign when the box is turned round, and the mean ones of the vehicle's place."""
    from boxplace.models.eyes import GRID, features  # Loads torch.

    cells = features(glance.crop, for_town)
    on, along = (cv2.resize(grid, GRID, interpolation=cv2.INTER_AREA).ravel() for grid in (glance.on, glance.along))
    mean, end = on @ cells / on.sum(), along.sum() / on.sum()
    return np.concatenate([end * mean, _SIDE_WEIGHT * (along - end * on) @ cells / on.sum()]), mean


def study_poses(dataset: Dataset, scene: SceneEntry, advance: Callable[[int], None]) -> ScenePart:
    for_town = is_town(dataset)

    def rows(frames: list[Frame]) -> Iterator[list[dict[str, Any]]]:
        for found in real_glances(frames, _MIN_HEIGHT_RAD):
            yield [
                dict(zip(("facing", "vehicle"), describe(own, for_town), strict=True))
                | {"instance": annotation.instance, "empty": describe(empty, for_town)[1]}
                for annotation, own, empty in found
            ]

    return cached_rows(f"poses-{POSE_FORMAT}", _SCHEMA, dataset, scene, rows, advance)


def is_town(dataset: Dataset) -> bool:
    return are_town(dataset.catalogue.scenes)


def _fold(instance: str) -> int:
    return zlib.crc32(instance.encode()) % FOLDS


@dataclass(frozen=True, eq=False)
class PoseChecker:
    for_town: bool
    facing: Floats  # Weights per fold, each trained without that fold's vehicles.
    presence: Floats  # Weights, and the bias last.
    margin: float
    figures: dict[str, float]  # On vehicles that it had not seen.

    @classmethod
    def trained(cls, dataset: Dataset, files: Sequence[Path]) -> PoseChecker:
        table = read_rows(files)
        table = table.take(np.arange(0, len(table), max(-(-len(table) // _MAX_VIEWS), 1)))
        instances = table["instance"].to_pylist()
        if len(set(instances)) < MIN_VEHICLES:
            raise BoxplaceError(
                f"{dataset.dataroot}: shows {len(set(instances))} vehicles clearly, and checking a painted one's "
                f"heading takes {MIN_VEHICLES}; try --generator render"
            )
        facing, vehicle, empty = (np.array(table[name].to_pylist()) for name in ("facing", "vehicle", "empty"))
        folds = np.array([_fold(instance) for instance in instances])
        weights = np.array([_fit(facing[folds != fold], -facing[folds != fold])[:-1] for fold in range(FOLDS)])
        odds = (facing * weights[folds]).sum(1)
        margin = round(max(float(np.percentile(-odds, 100 * CAUGHT_SHARE)), MIN_MARGIN), 3)
        presence = np.array([_fit(vehicle[folds != fold], empty[folds != fold]) for fold in range(FOLDS)])
        # Where even the least plain real vehicles are far from the line, it moves half-way to them.
        plainness = (vehicle * presence[folds, :-1]).sum(1) + presence[folds, -1]
        presence[:, -1] -= max(np.percentile(plainness, 100 * (1 - CAUGHT_SHARE)), 0) / 2
        figures = {"vehicles": len(set(instances)), "views": len(odds)}
        errors = {"heading_error": float((odds < 0).mean()), "unsure": float((odds < margin).mean())}
        return cls(is_town(dataset), weights, presence.mean(0), margin, figures | errors)

    def judge(self, glance: Glance, donor: str) -> tuple[float, float]:
        """The log odds that a vehicle is there, and that it faces ahead, by a model that has not seen the donor."""
        facing, vehicle = describe(glance, self.for_town)
        weights = self.facing[_fold(donor)] if donor else self.facing.mean(0)
        return float(vehicle @ self.presence[:-1] + self.presence[-1]), float(facing @ weights)

    def __str__(self) -> str:
        return (
            "The heading checker learnt from {views:,} views of {vehicles:,} real vehicles. On unseen ones it errs in "
            "{heading_error:.1%}, and would reject {unsure:.1%}.".format(**self.figures)
        )


def pose_files(dataset: Dataset, edited: Sequence[SceneEntry], bank_scenes: int, prepare: Prepare) -> list[Path]:
    scenes = dataset.catalogue.donors_for(edited, bank_scenes)
    return prepare(study_poses, dataset, scenes, "views for the heading checker")


def checker_for(dataset: Dataset, edited: Sequence[SceneEntry], bank_scenes: int, prepare: Prepare) -> PoseChecker:
    files = pose_files(dataset, edited, bank_scenes, prepare)
    path = cache() / f"checkers-{CHECKER_FORMAT}" / f"{digest(POSE_FORMAT, [file.name for file in files])}.json"
    if not path.exists():
        text = json.dumps(vars(PoseChecker.trained(dataset, files)), default=np.ndarray.tolist)
        with staged(path) as draft:
            draft.write_text(text)
    saved = json.loads(path.read_text())
    return PoseChecker(**saved | {name: np.array(saved[name]) for name in ("facing", "presence")})


def _fit(yes: Floats, no: Floats) -> Floats:
    from sklearn.linear_model import LogisticRegression

    rows: Floats = np.vstack([yes, no])
    answers: Ints = np.arange(len(rows)) < len(yes)
    scale = 20 / np.sqrt(np.square(rows).sum(1).mean())
    model = LogisticRegression(alpha=1 / 0.3, class_weight="balanced", max_iter=1000).fit(rows * scale, answers)
    return np.append(model.coef_[0] * scale, model.intercept_)
