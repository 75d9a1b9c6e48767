"""New vehicles, the same spots filled by plain paste, and real vehicles of like class, size and visibility."""

import io
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from PIL import Image

from boxplace.arrays import Pixels
from boxplace.bank.carrying import stretched
from boxplace.bank.matching import Bank
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.datasets.index import Dataset
from boxplace.export.files import save_like
from boxplace.export.source import scene_number
from boxplace.geometry.boxes import Box
from boxplace.geometry.windows import Window
from boxplace.meshes.standins import likely_silhouette
from boxplace.preparing.masks import PictureMasks
from boxplace.store.store import Store
from boxplace.store.tables import boxes_of

NEW, PASTED, REAL = "new", "plain paste", "real"
MAX_UNLIKENESS = 0.5  # The same class, at most one level of visibility apart, and of about the same size.


@dataclass(frozen=True, eq=False)
class Specimen:
    kind: str
    vehicle: str  # A transplant counts as its donor.
    vehicle_class: str
    visibility: int
    picture: Picture
    window: Window  # Where its box says that it is, within the picture.
    in_picture: float

    @classmethod
    def of(
        cls, kind: str, vehicle: str, vehicle_class: str, visibility: int, frame: Frame, box: Box
    ) -> Specimen | None:
        """In the camera that sees most of it."""
        picture = max(frame.pictures, key=lambda picture: picture.camera.outline(box).area)
        if not picture.camera.outline(box).area:
            return None
        whole = Window.around(likely_silhouette(vehicle_class, box, picture.camera))
        window = whole & picture.camera.window
        return (
            cls(kind, vehicle, vehicle_class, visibility, picture, window, window.area_px / whole.area_px)
            if window.area_px
            else None
        )

    def unlike(self, other: Specimen) -> float:
        sizes = abs(math.log(self.window.height / other.window.height)) + abs(self.in_picture - other.in_picture)
        return float(
            sizes + 0.3 * abs(self.visibility - other.visibility) + (self.vehicle_class != other.vehicle_class)
        )


def specimens(store: Store, dataset: Dataset, bank: Bank, most: int) -> Iterator[tuple[Pixels, list[Specimen]]]:
    """Pictures as an export would hold them, with their specimens, for up to `most` edits from all over the store."""
    rng, new, pool = np.random.default_rng(0), list[Specimen](), list[Specimen]()
    rows = [
        (key, row)
        for key in store.provenance.shards
        for row in np.flatnonzero(store.table(key, "edits")["token"] != "")
    ]
    for key, chosen in groupby((rows[n] for n in np.sort(rng.permutation(len(rows))[:most])), lambda pair: pair[0]):
        shard, by_picture = store.read(key), defaultdict(list)
        frames = {frame.token: frame for frame in dataset.frames(dataset.catalogue.scenes[scene_number(key)])}
        edits = shard.edits.iloc[[row for _, row in chosen]]
        labels = shard.annotations.set_index("token").loc[edits["token"]]
        for edit, label, box in zip(edits.itertuples(), labels.itertuples(), boxes_of(labels), strict=True):
            frame, vehicle = frames[edit.sample], edit.donor or edit.look or edit.token
            if found := Specimen.of(NEW, vehicle, edit.vehicle_class, label.visibility, frame, box):
                new.append(found)
                by_picture[frame, found.picture].append((found, box))
        for (frame, picture), group in by_picture.items():
            yield _as_exported(picture, shard.edited(picture.file, picture.read())), [found for found, _ in group]
            yield _plain_paste(PictureMasks(frame, picture), group, bank, rng)
        pool += [
            found
            for frame in frames.values()
            if not frame.fault
            for a in frame.annotations
            if (found := _real(frame, a))
        ]
    real = []
    for one in new:  # Each real view stands in for one new vehicle at most.
        if pool and one.unlike(nearest := min(pool, key=one.unlike)) <= MAX_UNLIKENESS:
            pool.remove(nearest)
            real.append(nearest)
    for picture, same in groupby(sorted(real, key=lambda found: found.picture.file), lambda found: found.picture):
        yield picture.read(), list(same)


def _as_exported(picture: Picture, pixels: Pixels) -> Pixels:
    save_like(picture.path, pixels, file := io.BytesIO())
    return np.asarray(Image.open(file).convert("RGB"))


def _real(frame: Frame, annotation: Annotation) -> Specimen | None:
    if not annotation.vehicle_class:
        return None
    return Specimen.of(
        REAL, annotation.instance, annotation.vehicle_class, annotation.visibility or 4, frame, annotation.box
    )


def _plain_paste(
    masks: PictureMasks, group: list[tuple[Specimen, Box]], bank: Bank, rng: np.random.Generator
) -> tuple[Pixels, list[Specimen]]:
    """Any donor of the class, stretched to the box, with a hard edge and no shadow. What is nearer stays in front."""
    pixels, camera, pasted = masks.picture.read(), masks.picture.camera, []
    for new, box in group:  # From far to near, as they were painted.
        entries, view = np.flatnonzero(bank.vehicle_class == new.vehicle_class), masks.sightlines.view(box)
        if not len(entries) or not view:
            continue
        entry = int(rng.choice(entries))
        whole, rgba = stretched(bank.donor(entry), box, camera)
        rgba = new.window.cut(rgba, whole)
        shown = (rgba[..., 3] > 127) & ~masks.in_front(view, new.window)
        pixels[new.window.slices()][shown] = rgba[..., :3][shown]
        pasted.append(replace(new, kind=PASTED, vehicle=bank.text("instance", entry)))
    return _as_exported(masks.picture, pixels), pasted
