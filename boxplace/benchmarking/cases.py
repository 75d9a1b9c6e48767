"""Chooses what to paint, by the paper's rules."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest

import numpy as np
import pandas as pd

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame, Picture
from boxplace.datasets.index import Dataset
from boxplace.datasets.inferred_road import infer_road
from boxplace.edits.types import Declined, Slot, Spot
from boxplace.edits.views import veiled_share
from boxplace.files import seeded
from boxplace.geometry.boxes import Box
from boxplace.planning.site import Site
from boxplace.planning.sizes import Fleet

MAX_JUDGE_ERROR_RAD = math.radians(3)
SPOTS_PER_FRAME, HEADINGS_DEG = 3, range(0, 360, 45)
PLACE_RANGE_M = (8.0, 25.0)
ENLARGEMENT = 1.25
_DRAWS_PER_FRAME, _GOLDEN_ANGLE_DEG = 60, 137
_MAX_VEILED_SHARE, _MIN_IN_PICTURE_SHARE = 0.05, 0.98


@dataclass(frozen=True, eq=False)
class Case:
    task: str
    name: str  # The same for all tasks on one view of a real vehicle.
    scene_number: int
    sample: str
    channel: str
    vehicle_class: str
    box: Box  # What to paint.
    target: str = ""  # The annotation that it takes the place of.


def balanced(views: pd.DataFrame) -> pd.DataFrame:
    """In random order, the classes taking turns: the figures are means over classes."""
    shuffled = views.sample(frac=1, random_state=0)
    return shuffled.iloc[np.argsort(shuffled.groupby("vehicle_class").cumcount().to_numpy(), kind="stable")]


def references_for(chosen: pd.DataFrame, views: pd.DataFrame) -> pd.DataFrame:
    """As many views of other vehicles, to take the FID against."""
    return balanced(views[~views["instance"].isin(chosen["instance"])]).head(len(chosen))


def real_cases(dataset: Dataset, views: pd.DataFrame) -> list[Case]:
    """The task `real` paints nothing."""
    cases = {}
    for number, group in views.groupby("scene"):
        frames = dataset.frames(dataset.catalogue.scenes[number])
        boxes = {annotation.token: annotation.box for frame in frames for annotation in frame.annotations}
        for row in group.itertuples():
            place = number, row.sample, row.channel
            cases[row.Index] = Case(
                "real", f"{row.token}-{row.channel}", *place, row.vehicle_class, boxes[row.token], row.token
            )
    return [cases[index] for index in views.index]


def as_task(case: Case, task: str) -> Case:
    return replace(case, task=task, box=case.box.turned() if task == "flip" else case.box)


def changes_of(case: Case, fleet: Fleet, classes: Sequence[str]) -> Iterator[Case]:
    """What the paper shows without figures: a larger box, and each other class at its own typical size."""
    sizes_m = {("larger", case.vehicle_class): case.box.size_lwh_m * ENLARGEMENT}
    for name in (name for name in classes if name != case.vehicle_class and name in fleet.counts):
        sizes_m[f"as {name}", name] = np.median([one.size_lwh_m for one in fleet.specimens(name)], 0)
    for (task, name), size_m in sizes_m.items():
        yield replace(
            case, task=task, vehicle_class=name, box=Box.standing(case.box.bottom_m, size_m, case.box.yaw_rad)
        )


def place_cases(dataset: Dataset, scenes: Sequence[SceneEntry], fleet: Fleet, count: int) -> list[Case]:
    """Cars in the front camera: a few open spots in a frame, and each heading on each."""
    spots = open_spots(dataset, scenes, fleet, HEADINGS_DEG, front_only=True)
    return [case for spot in islice(spots, count // len(HEADINGS_DEG)) for case in spot]


def open_spots(
    dataset: Dataset,
    scenes: Sequence[SceneEntry],
    fleet: Fleet,
    headings_deg: Sequence[int] = (),
    front_only: bool = False,
) -> Iterator[list[Case]]:
    """Each spot with a car at each of the headings, or else at one, spread over the circle. The scenes take turns."""
    if not fleet.specimens("car"):
        return
    rng, found = seeded("spots"), 0
    orders = ([(scene, place) for place in rng.permutation(len(scene.samples))] for scene in scenes)
    for turn in zip_longest(*orders):
        for scene, place in filter(None, (turn[n] for n in rng.permutation(len(turn)))):
            if (frame := dataset.frames(scene)[place]).fault:
                continue
            site, most = Site(frame, dataset.road(scene) or infer_road(frame)), found + SPOTS_PER_FRAME
            pictures = [_front(frame)] if front_only else frame.pictures
            for draw in range(_DRAWS_PER_FRAME):
                # A heading stays until it has a spot, or those that need a wide road would thin out.
                own_deg = headings_deg or [found * _GOLDEN_ANGLE_DEG % 360]
                if found < most and (cases := _spot(site, scene, pictures, fleet, own_deg, draw)):
                    found += 1
                    yield cases


def _front(frame: Frame) -> Picture:
    ahead = frame.world_from_ego.rotation[:, 0]
    return max(frame.pictures, key=lambda picture: picture.camera.world_from_camera.rotation[:, 2] @ ahead)


def _spot(
    site: Site, scene: SceneEntry, pictures: Sequence[Picture], fleet: Fleet, headings_deg: Sequence[int], draw: int
) -> list[Case]:
    frame, cases = site.frame, []
    rng = seeded("spot", frame.token, draw)
    size_m = np.array(fleet.draw(Slot("", "car"), rng).size_lwh_m)
    try:
        x_m, y_m = site.free_road.draw_m(PLACE_RANGE_M, rng, (), False)
        at_m = frame.world_from_ego.apply(np.array([x_m, y_m, 1]))[None]
        picture = next((p for p in pictures if len(p.camera.pixels_in(at_m, p.camera.window)[0])), None)
        for yaw_deg in headings_deg if picture else ():
            box, _ = site.stand(Spot(frame.token, x_m, y_m, yaw_deg), size_m, [])
            view = next((view for view in site.views(box) if picture and view.channel == picture.channel), None)
            if not view or view.occluders or veiled_share(frame, box, view.camera) > _MAX_VEILED_SHARE:
                return []
            if view.outline.area < _MIN_IN_PICTURE_SHARE * view.camera.hull(box).area:
                return []
            name = f"{frame.token}-{draw}-{yaw_deg}"
            cases.append(Case("place", name, scene.number, frame.token, view.channel, "car", box))
    except Declined:
        return []
    return cases
