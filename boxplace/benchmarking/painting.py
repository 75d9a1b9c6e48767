"""Paints cases one picture at a time, with the pipeline's own eraser, generators, compositing and verification."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.augmenting.studio import composite
from boxplace.bank.carrying import stretched
from boxplace.bank.matching import open_bank
from boxplace.benchmarking.cases import Case
from boxplace.blending.sun import Daylight
from boxplace.checks.pose import PoseChecker, checker_for
from boxplace.checks.verify import Verifier
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Annotation, Frame
from boxplace.datasets.index import Dataset
from boxplace.datasets.timeline import Timeline
from boxplace.edits.protocol import Generator, PaintRequest
from boxplace.edits.types import Declined, Edit, Layer, Painted, Slot, pasted
from boxplace.erasing.eraser import erase
from boxplace.files import seeded
from boxplace.generators.choice import GeneratorChoice, choose_generator
from boxplace.generators.transplant import Transplant
from boxplace.geometry.boxes import Box
from boxplace.planning.plan_file import ROW_TOLERANCE_DEG
from boxplace.preparing.masks import PictureMasks
from boxplace.preparing.occluders import hidden_by
from boxplace.preparing.scene_cache import Prepare
from boxplace.progress import Stopwatch
from boxplace.settings import AugmentSettings, make_settings


@dataclass(frozen=True, eq=False)
class Painter:
    name: str
    settings: AugmentSettings
    choice: GeneratorChoice
    checker: PoseChecker | None
    tasks: tuple[str, ...] | None = None  # Where it cannot do all.
    tolerance_deg: float = ROW_TOLERANCE_DEG

    def load(self, daylight: Daylight) -> Generator:
        return self.choice.load(self.settings, daylight)

    def verify(self, painted: Painted, request: PaintRequest) -> None:
        verifier = Verifier(self.checker, self.settings.min_visible_share)
        verifier.check_shown(painted, [request])
        verifier.check_painting(painted, [request])

    def can(self, case: Case) -> bool:
        return case.vehicle_class in self.choice.classes and case.task in (self.tasks or (case.task,))


class _Pasting(Transplant):
    def paint(self, requests: Sequence[PaintRequest]) -> list[Layer]:
        layers = []
        for edit, camera in ((request.edit, request.view.camera) for request in requests):
            window, rgba = stretched(self.bank.donor(edit.look.number), edit.box, camera)
            alpha = (rgba[..., 3] > 127).astype(np.float32)
            layers.append(Layer(window, rgba[..., :3].astype(np.float32), alpha, np.zeros_like(alpha)))
        return layers


class PlainPaste(Painter):
    """A donor with its own true heading, stretched into the box, with a hard edge, no shadow and no verification."""

    def load(self, daylight: Daylight) -> Generator:
        return _Pasting(open_bank(self.choice.files), daylight)

    def verify(self, painted: Painted, request: PaintRequest) -> None:
        pass


@dataclass(eq=False)
class Painters:
    """Makes painters for some scenes."""

    dataset: Dataset
    scenes: Sequence[SceneEntry]
    bank_scenes: int
    prepare: Prepare

    def __call__(self, name: str = "", **values: Any) -> Painter:
        """`values` are settings of augment, such as `generator` and `model`."""
        given = {key: value for key, value in values.items() if value is not None}
        fixed = {"dataroot": self.dataset.dataroot, "store": ".", "bank_scenes": self.bank_scenes}
        settings = make_settings(AugmentSettings, given | fixed)
        choice = choose_generator(settings, self.dataset, self.scenes, self.prepare)
        return Painter(name or choice.name, settings, choice, None if choice.is_exact else self._checker)

    @cached_property
    def _checker(self) -> PoseChecker:
        return checker_for(self.dataset, self.scenes, self.bank_scenes, self.prepare)


@dataclass(frozen=True, eq=False)
class Painting:
    case: Case
    painter: str
    seed: int
    frame: Frame  # As it was recorded.
    box: Box  # The label: a generator may have fitted it to its look.
    picture: Pixels | None = None  # None where it was declined.
    reason: str = ""  # Why it was declined, or rejected by verification.
    painting_s: float = 0


@dataclass(frozen=True, eq=False)
class _Canvas:
    """A case's picture, with its target taken out."""

    case: Case
    frame: Frame
    masks: PictureMasks | None  # None where the target cannot be taken out.
    target: Annotation | None


def paintings(dataset: Dataset, painters: Sequence[Painter], cases: Sequence[Case], seeds: int) -> Iterator[Painting]:
    """Real cases come once, unpainted. The other cases are set up once for all painters."""
    scenes = []
    for number, group in groupby(sorted(cases, key=_place), lambda case: case.scene_number):
        scene = dataset.catalogue.scenes[number]
        frames = {frame.token: frame for frame in dataset.frames(scene)}
        daylight, canvases = Daylight(list(frames.values()), scene.location), []
        for (_, sample, channel, token), same in groupby(group, _place):
            frame = frames[sample]
            target = next((a for a in frame.annotations if a.token == token), None)
            real, to_paint = list[Case](), list[Case]()
            for case in same:
                (real if case.task == "real" else to_paint).append(case)
            yield from (Painting(case, "", 0, frame, case.box, frame.picture(channel).read()) for case in real)
            masks = _cleared(frame, channel, target, daylight) if to_paint else None
            canvases += [_Canvas(case, frame, masks, target) for case in to_paint]
        scenes.append((daylight, canvases))
    hidden: dict[Case, Mask] = {}
    for painter in painters:
        for daylight, canvases in scenes:
            generator = painter.load(daylight)
            jobs = [(canvas, seed) for canvas in canvases if painter.can(canvas.case) for seed in range(seeds)]
            for start in range(0, len(jobs), generator.batch):
                yield from _paint(painter, generator, jobs[start : start + generator.batch], hidden)


def _place(case: Case) -> tuple[int, str, str, str]:
    return case.scene_number, case.sample, case.channel, case.target


def _cleared(frame: Frame, channel: str, target: Annotation | None, daylight: Daylight) -> PictureMasks | None:
    frame = replace(frame, pictures=(frame.picture(channel),))
    if target:
        try:
            slot = Slot("", "", action="replace", target=target.instance)
            (frame,) = erase(slot, Timeline([frame]), daylight, is_drive=True)[0].keys
        except Declined:
            return None
    return PictureMasks(frame, frame.pictures[0])


def _paint(
    painter: Painter, generator: Generator, jobs: Sequence[tuple[_Canvas, int]], hidden: dict[Case, Mask]
) -> Iterator[Painting]:
    ready, watch = [], Stopwatch()
    for canvas, seed in jobs:
        blank = Painting(canvas.case, painter.name, seed, canvas.frame, canvas.case.box)
        try:
            ready.append((blank, _request(painter, generator, canvas, seed, hidden)))
        except Declined as declined:
            yield replace(blank, reason=str(declined))
    with watch:
        layers = generator.paint([request for _, request in ready]) if ready else []
    for (blank, request), layer in zip(ready, layers, strict=True):
        patch, reason = composite(request, layer, []), ""
        picture = pasted(request.picture, [patch])
        try:
            painter.verify(Painted(request.edit, [patch]), request)
        except Declined as declined:
            reason = str(declined)
        yield replace(
            blank, box=request.edit.box, picture=picture, reason=reason, painting_s=watch.elapsed_s / len(ready)
        )


def _request(
    painter: Painter, generator: Generator, canvas: _Canvas, seed: int, hidden: dict[Case, Mask]
) -> PaintRequest:
    case, masks, target = canvas.case, canvas.masks, canvas.target
    if masks is None:
        raise Declined("its target cannot be taken out")
    # As in a plan, a donor brings its own size to a replacement or a placement.
    length_m, width_m, height_m = [None] * 3 if case.task in ("replace", "place") else case.box.size_lwh_m.tolist()
    # A target without an action is an exemplar, but no donor.
    slot = Slot(
        case.name,
        case.vehicle_class,
        target=target.instance if target else "",
        tolerance_deg=painter.tolerance_deg,
        size_lwh_m=(length_m, width_m, height_m),
    )
    number = int(seeded(case.name, case.task, seed).integers(2**62))
    draft = Edit(slot, masks.frame, "", case.box, case.box, "", (), number)
    edit = generator.cast(_refit(draft, masks, case.box.size_lwh_m, 0), [], partial(_refit, draft, masks))
    if case not in hidden:
        hidden[case] = hidden_by(masks, edit.box, edit.views[0], is_strict=False)
    return PaintRequest(edit, edit.views[0], masks.pixels, hidden[case])


def _refit(draft: Edit, masks: PictureMasks, size_lwh_m: Floats, turn_rad: float) -> Edit:
    box = draft.box
    if turn_rad or not np.array_equal(size_lwh_m, box.size_lwh_m):
        box = Box.standing(box.bottom_m, size_lwh_m, box.yaw_rad + turn_rad)
    if not (view := masks.sightlines.view(box)):
        raise Declined("no camera sees it")
    return replace(draft, box=box, stance=box, views=(view,))
