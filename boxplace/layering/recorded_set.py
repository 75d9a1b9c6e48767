"""Layered scenes on a dataset's own pictures, with the vehicles that `transplant` or `render` would put there."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely

from boxplace.arrays import Floats
from boxplace.blending.sun import Daylight
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Picture
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.edits.protocol import PaintRequest
from boxplace.edits.types import Declined, Edit, Slot, Spot
from boxplace.edits.views import View
from boxplace.errors import BoxplaceError
from boxplace.generators.choice import GeneratorChoice, choose_generator
from boxplace.geometry.windows import Window
from boxplace.layer_settings import LayeredSettings
from boxplace.layering.recipe import Actor, shrunk_stack
from boxplace.planning.planner import Planner
from boxplace.planning.site import Site
from boxplace.planning.sizes import Fleet
from boxplace.preparing.scene_cache import Prepare
from boxplace.settings import AugmentSettings, BankSettings, RenderSettings
from boxplace.stacks import Stack

_FRAMES = 4  # Of one scene, in one shoot.
_SPECK_SHARE = 0.01  # Of the window: a real vehicle's box may take so much, and pass for background.
_HORIZON_M = 200.0


@dataclass(frozen=True)
class Recording:
    settings: AugmentSettings
    dataset: Dataset
    scenes: list[SceneEntry]
    generator: GeneratorChoice
    fleet: Fleet
    classes: dict[str, int]  # With their weights.


def plan_recording(layered: LayeredSettings, prepare: Prepare) -> Recording:
    names = {"dataroot", "store", *BankSettings.model_fields, *RenderSettings.model_fields}
    settings = AugmentSettings(**{name: getattr(layered, name) for name in names})
    dataset = open_dataset(settings.dataroot, settings.version)
    if not (scenes := [s for s in dataset.catalogue.select(settings.split, settings.scenes) if not s.lacks]):
        raise BoxplaceError(f"{dataset.dataroot}: none of these scenes can be edited")
    choice, fleet = (
        choose_generator(settings, dataset, scenes, prepare),
        Fleet(dataset, scenes),
    )
    if not (classes := {name: donors or 1 for name, donors in choice.classes.items() if fleet.specimens(name)}):
        raise BoxplaceError(f"{dataset.dataroot}: has no labelled {' or '.join(choice.classes)} to take sizes from")
    return Recording(settings, dataset, scenes, choice, fleet, classes)


class Shoot:
    """A few frames of one scene."""

    def __init__(self, recording: Recording, rng: np.random.Generator) -> None:
        dataset, scene = recording.dataset, recording.scenes[rng.integers(len(recording.scenes))]
        timeline, self.classes = dataset.timeline(scene), recording.classes
        self.planner = Planner(dataset, scene, timeline, {}, recording.fleet, recording.settings)
        samples = rng.permutation(scene.samples)[:_FRAMES].tolist()
        self.planner.screen([Slot("", "", spot=Spot(sample, 0, 0, 0)) for sample in samples])
        self.generator = recording.generator.load(recording.settings, Daylight(timeline.keys, scene.location))
        self._views = [(site, picture) for site in self.planner.sites.values() for picture in site.frame.pictures]

    def set(self, rng: np.random.Generator) -> RecordedSet | None:
        return RecordedSet(self, *self._views[rng.integers(len(self._views))]) if self._views else None


@dataclass(frozen=True, eq=False)
class RecordedActor(Actor):
    edit: Edit
    view: View


class RecordedSet:
    def __init__(self, shoot: Shoot, site: Site, picture: Picture) -> None:
        self._shoot, self._site, self._picture, self.camera = shoot, site, picture, picture.camera

    def stand(
        self, at_m: Floats, yaw_rad: float, others: Sequence[RecordedActor], rng: np.random.Generator
    ) -> RecordedActor | None:
        if not self._site.road.contains(np.append(at_m, 0)[None])[0]:
            return None
        planner, ego, weights = self._shoot.planner, self._site.frame.world_from_ego, self._shoot.classes
        x_m, y_m, _ = ego.inverse().apply(np.append(at_m, ego.translation_m[2]))
        spot = Spot(self._site.frame.token, x_m, y_m, math.degrees(yaw_rad - ego.yaw_rad))
        name = str(rng.choice(list(weights), p=np.divide(list(weights.values()), sum(weights.values()))))
        try:
            # No label is written, so a donor may stand at whatever heading it was seen from.
            draft = planner.propose(Slot("", name, tolerance_deg=180), spot, rng)
            own = self._view(draft)
            if not own or self._shows_vehicles(Window.fitting(Window.around(own.outline), 2), 4):
                return None
            draft = replace(draft, views=(own,))  # It need not look the same in another camera.
            placed = [other.edit for other in others]
            edit = self._shoot.generator.cast(draft, placed, partial(planner.refit, draft, spot))
        except Declined:
            return None
        view = self._view(edit)
        return RecordedActor(name, edit.stance, edit, view) if view and not view.occluders else None

    def _view(self, edit: Edit) -> View | None:
        return next((view for view in edit.views if view.channel == self._picture.channel), None)

    def shoot(self, actors: Sequence[RecordedActor], window: Window, width_px: int) -> Stack | None:
        if self._shows_vehicles(window):
            return None
        stack = shrunk_stack(self._layers(actors, window), width_px, actors)
        return replace(stack, is_held_out=self._shoot.planner.scene.held_out)

    def _layers(self, actors: Sequence[RecordedActor], window: Window) -> Iterator[Floats]:
        pixels, rays = self._picture.read(), self.camera.rays(window.pixels())
        fine = np.zeros((window.height, window.width, 6), np.float32)
        fine[..., :3], fine[..., 3], fine[..., 5] = window.cut(pixels) / 255, 1, self._depth_m(window, rays)
        yield fine
        requests = [PaintRequest(a.edit, a.view, pixels, np.zeros(pixels.shape[:2], bool)) for a in actors]
        for actor, layer in zip(actors, self._shoot.generator.paint(requests), strict=True):
            depth_m = self.camera.box_depth_m(actor.stance, self.camera.rays(layer.window.pixels()))
            colour = layer.colour / 255 * layer.alpha[..., None]
            parts: list[Floats] = [colour, layer.alpha, layer.shadow, depth_m * layer.alpha]
            yield window.cut(np.dstack(parts).astype(np.float32), layer.window)

    def _shows_vehicles(self, window: Window, growth: float = 1) -> bool:
        """Real ones, which would be in the background. The window's area may yet grow so many times."""
        outlines = next(lines for lines in self._site.sightlines if lines.camera is self.camera).outlines
        is_vehicle = [bool(annotation.vehicle_class) for annotation in self._site.frame.annotations]
        areas_px = shapely.area(outlines[is_vehicle] & window.polygon)
        return bool((areas_px > _SPECK_SHARE * growth * window.area_px).any())

    def _depth_m(self, window: Window, rays: Floats) -> Floats:
        """The source's own, or else that of level ground."""
        if (exact_m := self._picture.exact_depth_m()) is not None:
            return window.cut(exact_m)
        height_m = self.camera.position_m[2] - self._site.frame.world_from_ego.translation_m[2]
        return np.asarray(height_m / np.maximum(-rays[..., 2], height_m / _HORIZON_M))
