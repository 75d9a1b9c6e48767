"""What a layer model does for `remove` and for the bank, against the town rendered again without what was in front."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from boxplace.arrays import Floats, Ints, Mask, Pixels
from boxplace.bank.cutting import COMPLETED, cut_donors
from boxplace.bank.donors import Donor
from boxplace.blending.sun import Daylight
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Annotation, Frame, Picture
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.edits.types import Declined
from boxplace.erasing.backdrop import Surroundings
from boxplace.erasing.eraser import check_cleared
from boxplace.erasing.pictures import Cleared, erase_from_picture
from boxplace.geometry.cameras import Camera
from boxplace.geometry.windows import Window, ious
from boxplace.preparing.masks import PictureMasks
from boxplace.preparing.scene_cache import read_rows
from boxplace.progress import Progress
from boxplace.town.layout import layout_of
from boxplace.town.recorder import FRAME_INTERVAL_S, Recorder
from boxplace.town.stage import Stage
from boxplace.town.writer import write_town

_SEED, _FRAMES = 1 << 31, 4
_MIN_HIDDEN_PX = 150
_WRONG_LEVELS = 40  # A pixel that is off by more shows something else.


class _Truth:
    def __init__(self, dataset: Dataset, scene: SceneEntry) -> None:
        self._recorder = Recorder(dataset.dataroot, layout_of(_SEED), _SEED, scene.number, _FRAMES)
        self.frames = dataset.frames(scene)

    def photograph(self, frame: Frame, camera: Camera, shown: list[Annotation]) -> tuple[Pixels, Mask]:
        """With only these vehicles, and where they are."""
        recorder, time_s = self._recorder, self.frames.index(frame) * FRAME_INTERVAL_S
        vehicles = [recorder.vehicles[annotation.number - 1] for annotation in shown]
        pixels, numbers, _ = Stage(recorder.layout, recorder.weather, vehicles, time_s).photograph(camera)
        return pixels, (numbers > 0) & (numbers <= len(vehicles))


def measure_uses(model: Path, scenes: int) -> str:
    removals, donors = defaultdict[str, list[Floats]](list), defaultdict[str, list[tuple[float, float]]](list)
    with tempfile.TemporaryDirectory() as folder:
        write_town(Path(folder, "town"), scenes, _FRAMES, _SEED)
        dataset = open_dataset(Path(folder, "town"))
        for scene in Progress("Removing and cutting", scenes, "scenes").over(dataset.catalogue.scenes):
            truth = _Truth(dataset, scene)
            for name, figures in _removals(truth, Daylight(truth.frames, scene.location), model):
                removals[name].append(figures)
            for name, pair in _donors(truth, cut_donors(dataset, scene, layer_model=model).path):
                donors[name].append(pair)
    lines = ["| Removing | Pictures | Accepted | Error, all | Wrong pixels, all | Error, accepted | Wrong, accepted |"]
    lines += ["|---" * 7 + "|"]
    for name, rows in sorted(removals.items()):
        table = np.array(rows)
        (share, *every), (_, *kept) = table.mean(0), table[table[:, 0] > 0].sum(0) / max(table[:, 0].sum(), 1)
        figures_text = " | ".join(f"{error:.1f} | {wrong:.1%}" for error, wrong in (every, kept))
        lines.append(f"| {name} | {len(rows)} | {share:.0%} | {figures_text} |")
    lines += ["", "| Donors | Views | Outline's IoU | Error |", "|---" * 4 + "|"]
    lines += ["| {} | {} | {:.3f} | {:.1f} |".format(n, len(rows), *np.mean(rows, 0)) for n, rows in donors.items()]
    return "\n".join(lines)


def _removals(truth: _Truth, daylight: Daylight, model: Path) -> Iterator[tuple[str, Floats]]:
    """For each vehicle that hides another: whether it was taken out, and the error on what it hid."""
    frame = truth.frames[_FRAMES // 2]
    for picture in frame.pictures:
        masks = PictureMasks(frame, picture)
        views = filter(None, (masks.sightlines.view(annotation.box) for annotation in frame.annotations))
        for number in sorted({number for view in views for number in view.occluders}):
            target, window = frame.annotations[number], picture.camera.window
            right, is_vehicle = truth.photograph(
                frame, picture.camera, [a for a in frame.annotations if a is not target]
            )
            if (hidden := is_vehicle & masks.mask(number, window)).sum() < _MIN_HIDDEN_PX:
                continue
            for seen, keys in (("in a drive", truth.frames), ("in a lone frame", [frame])):
                around, sun = Surroundings(keys, target.instance), daylight.sun(frame)
                try:
                    both = [erase_from_picture(masks, target, around, sun, Picture.read, own) for own in (None, model)]
                except Declined:
                    continue
                if both[0] and both[1]:
                    is_used = not np.array_equal(both[0].patch.pixels, both[1].patch.pixels)
                    for cases in (seen, f"{seen}, where a layer is used")[: 1 + is_used]:
                        yield f"{cases}: without", _judged(both[0], right, hidden)
                        yield f"{cases}: with layers", _judged(both[1], right, hidden)


def _judged(cleared: Cleared, right: Pixels, hidden: Mask) -> Floats:
    whole = Window(0, 0, right.shape[1], right.shape[0])
    errors = _errors(whole.cut(cleared.patch.pixels, cleared.patch.window), right, hidden)
    figures = np.array([0, errors.mean(), (errors > _WRONG_LEVELS).mean()])
    with suppress(Declined):
        check_cleared(cleared, ())
        figures[0] = 1
    return figures


def _donors(truth: _Truth, file: Path) -> Iterator[tuple[str, tuple[float, float]]]:
    table = read_rows([file])
    owners = {a.token: (frame, a) for frame in truth.frames for a in frame.annotations}
    for number, name in enumerate(table["name"].to_pylist()):
        (frame, annotation), donor = owners[name.split("/")[0]], Donor.from_table(table, number)
        pose = annotation.box.world_from_box @ donor.camera.world_from_camera
        right, whole = truth.photograph(frame, replace(donor.camera, world_from_camera=pose), [annotation])
        mask = donor.rgba[..., 3] > 0
        figures = ious(mask[None], whole[None]).item(), float(_errors(donor.rgba[..., :3], right, whole).mean())
        yield "completed" if name.endswith(COMPLETED) else "wholly seen", figures


def _errors(pixels: Pixels, right: Pixels, where: Mask) -> Ints:
    return np.asarray(np.abs(pixels[where].astype(int) - right[where]).mean(1))
