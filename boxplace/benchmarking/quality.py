"""Whether one sampler paints as well as another: mAOE, flips and FID on crops, before any verification."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
import pandas as pd

from boxplace.arrays import Floats, Pixels
from boxplace.benchmarking.cases import as_task, balanced, real_cases, references_for
from boxplace.benchmarking.features import inception_features
from boxplace.benchmarking.figures import Figure, lines_of
from boxplace.benchmarking.judge import load_judge, read_views
from boxplace.benchmarking.settings import CaseSettings
from boxplace.benchmarking.sights import Sight
from boxplace.conditioning.crops import crop_window, resize, resize_mask
from boxplace.conditioning.example import Crop, Example
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.errors import BoxplaceError
from boxplace.geometry.boxes import Box
from boxplace.geometry.cameras import Camera
from boxplace.models.card import ModelCard
from boxplace.preparing.crops import crop_around
from boxplace.preparing.masks import PictureMasks
from boxplace.preparing.scene_cache import Prepare

MAX_LOSS = 0.1
MIN_CASES = 48  # With fewer, the seeds' spread would let anything pass.
# How far a case's colour differs between seeds, in levels. One step of an ordinary model paints every vehicle grey,
# and the other figures do not mind.
VARIETY = "variety"
PAPERS = ("maoe_rad", "flips", "fid")
FORMS = {
    "maoe_rad": ("mAOE", "{:.3f}"),
    "flips": ("flips", "{:.1%}"),
    "fid": ("FID", "{:.0f}"),
    VARIETY: ("variety", "{:.1f}"),
}
_BATCH = 16

Paint = Callable[[Sequence[Example], Sequence[int]], Sequence[Pixels]]


@dataclass(frozen=True)
class Quality:
    figures: dict[str, Figure]

    def bound(self, name: str, reference: Quality) -> float:
        """The worst that a figure may be: 10% worse than the reference's, or within the seeds' spread of it."""
        own, usual = self.figures[name], reference.figures[name]
        slack = max(MAX_LOSS * usual.mean, math.hypot(own.spread, usual.spread))
        return usual.mean - slack if name == VARIETY else usual.mean + slack

    def shortfalls(self, reference: Quality, names: Iterable[str] = FORMS) -> list[str]:
        leeway = {name: self.bound(name, reference) - self.figures[name].mean for name in names}
        return [FORMS[name][0] for name, left in leeway.items() if not (-left if name == VARIETY else left) >= 0]

    def __str__(self) -> str:
        return ", ".join(f"{title} {form.format(self.figures[name].mean)}" for name, (title, form) in FORMS.items())


@dataclass(frozen=True, eq=False)
class _Case:
    crop: Crop
    camera: Camera  # It takes the crop.
    box: Box


class Trial:
    """Real vehicles that the judge reads well, each to be replaced or flipped."""

    def __init__(
        self, settings: CaseSettings, dataset: Dataset, scenes: Sequence[SceneEntry], card: ModelCard, prepare: Prepare
    ) -> None:
        self._card, self._seeds = card, settings.seeds
        self._judge, views = read_views(settings, dataset, scenes, prepare)
        views = views[views["vehicle_class"].isin(card.classes)]
        chosen = balanced(views[views["is_well_read"]]).head(settings.cases)
        self._cases, self._others = (list(self._cut(dataset, own)) for own in (chosen, references_for(chosen, views)))
        least = min(MIN_CASES, settings.cases)
        if (count := min(len(self._cases), len(self._others))) < least:
            raise BoxplaceError(f"{dataset.dataroot}: has {count} views to compare samplers on, and that takes {least}")
        self._references = cache(lambda side_px: _features([resize(c.crop.picture, side_px) for c in self._others]))
        self._references(card.side_px)  # Now, since a network that cannot be downloaded should cost no training.

    def __len__(self) -> int:
        return len(self._cases) * self._seeds

    def _cut(self, dataset: Dataset, views: pd.DataFrame) -> Iterator[_Case]:
        cases = sorted(real_cases(dataset, views), key=lambda case: (case.scene_number, case.name))
        cases = [as_task(case, "flip") if number % 2 else case for number, case in enumerate(cases)]
        for number, group in groupby(cases, lambda case: case.scene_number):
            frames = {frame.token: frame for frame in dataset.frames(dataset.catalogue.scenes[number])}
            for case in group:
                frame = frames[case.sample]
                masks = PictureMasks(frame, picture := frame.picture(case.channel))
                # The label's own box, which the masks know not to stand in front of itself.
                own = next(annotation.box for annotation in frame.annotations if annotation.token == case.target)
                crop = crop_around(masks, own, case.vehicle_class, self._card.conditioning == "depth")
                if crop and (window := crop_window(picture.camera, own)):
                    yield _Case(
                        crop.turned() if case.task == "flip" else crop, picture.camera.cropped(window), case.box
                    )

    def _example(self, number: int, side_px: int) -> Example:
        """Each seed has another exemplar."""
        seed, place = divmod(number, len(self._cases))
        look, model = self._card.exemplar, self._cases[place - seed].crop.mirrored()
        exemplar = model.as_exemplar(look.side_px) if look else None
        return Example.of(self._cases[place].crop, self._card.conditioning, side_px, exemplar)

    def paint(self, paint: Paint, side_px: int) -> list[Pixels]:
        """Each case with the first seed, then each with the second, and so on."""
        batches = (range(start, min(start + _BATCH, len(self))) for start in range(0, len(self), _BATCH))
        return [picture for seeds in batches for picture in paint([self._example(n, side_px) for n in seeds], seeds)]

    def judge(self, paintings: Sequence[Pixels], side_px: int) -> Quality:
        """As if each vehicle were so far away that its crop had this size."""
        rows, sights, squares = [], [], []
        for number, painting in enumerate(paintings):
            seed, place = divmod(number, len(self._cases))
            case = self._cases[place]
            crop, camera = (
                case.crop.resized(side_px),
                case.camera.cropped(case.camera.window, side_px / case.camera.width_px),
            )
            squares.append(np.where(crop.mask[..., None], resize(painting, side_px), crop.picture))
            sights.append(Sight.of(squares[-1], camera, case.box))
            rows.append({"painter": "", "task": "", "seed": seed, "vehicle_class": crop.vehicle_class})
        judged = (
            pd.DataFrame(rows).join(load_judge(self._judge).errors(sights)).assign(inception=list(_features(squares)))
        )
        (line,) = lines_of(judged, self._references(side_px))
        return Quality(line.figures | self.variety(paintings, side_px).figures)

    def variety(self, paintings: Sequence[Pixels], side_px: int) -> Quality:
        """That figure alone, which needs no network."""
        masks = [resize_mask(case.crop.mask, side_px) for case in self._cases] * self._seeds
        colours = [resize(painting, side_px)[mask].mean(0) for painting, mask in zip(paintings, masks, strict=True)]
        by_seed = np.reshape(colours, (self._seeds, -1, 3))
        return Quality({VARIETY: Figure.over(np.linalg.norm(by_seed - by_seed.mean(0), axis=2).mean(1).tolist())})


def _features(squares: Sequence[Pixels]) -> Floats:
    return np.vstack([inception_features(squares[start : start + _BATCH]) for start in range(0, len(squares), _BATCH)])
