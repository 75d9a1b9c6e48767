"""What an index says about a dataset as a whole, and which of its scenes a run uses."""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from boxplace.errors import BoxplaceError, suggest
from boxplace.progress import log
from boxplace.settings import VEHICLE_CLASSES

_HELD_OUT = re.compile(r"(?<![a-z])(e?val(id|idation|uation)?|test(ing)?|h[eo]ld.?out)(?![a-z])", re.IGNORECASE)


def is_held_out(splits: Sequence[str]) -> bool:
    return any(map(_HELD_OUT.search, splits))


def vehicle_class(category: str) -> str:
    """`vehicle.bus.rigid` and a dialect's plain `bus` are both a bus; an ambulance is no detection class."""
    name = category.removeprefix("vehicle.").split(".")[0]
    name = {"construction": "construction_vehicle", "van": "car", "cyclist": "bicycle"}.get(name, name)
    return name if name in VEHICLE_CLASSES else ""


class SceneEntry(BaseModel, frozen=True):
    number: int
    name: str
    samples: tuple[str, ...]
    splits: tuple[str, ...]
    held_out: bool  # On a validation or test list: it never feeds training data.
    location: str
    lacks: str = ""  # What it would need before vehicles can be placed in it.
    map_file: str = ""  # In the dataroot.
    # By modality: the first and last file of its key frames. Downloads come by scene, so those tell of the rest.
    ends: dict[str, tuple[str, str]] = {}
    is_absent: bool = False  # Its files are not on disk.

    def __hash__(self) -> int:
        return hash((self.number, self.name))  # pydantic's own would fail on `ends`.

    def without_files(self, modality: str) -> SceneEntry:
        lacks = [self.lacks, f"its {modality} files, such as {self.ends[modality][0]}"]
        return self.model_copy(update={"lacks": " and ".join(filter(None, lacks)), "is_absent": True})


class Catalogue(BaseModel, frozen=True):
    format: Literal["nuscenes", "kitti"] = "nuscenes"
    version: str
    scenes: tuple[SceneEntry, ...]
    attributes: tuple[str, ...]
    categories: tuple[str, ...] = ()
    map_digests: dict[str, str] = {}  # By file.
    unread_channels: tuple[str, ...] = ()  # Of sensors that are no camera, lidar or radar.

    @property
    def has_sequences(self) -> bool:
        """Whether a scene is one drive through one world, with a map. KITTI's frames each stand alone."""
        return self.format == "nuscenes"

    def donors_for(self, edited: Sequence[SceneEntry], most: int | None = None) -> list[SceneEntry]:
        """The scenes whose vehicles may go into these: nothing from validation ever reaches a training scene."""
        only_held_out = all(scene.held_out for scene in edited)
        scenes = [scene for scene in self.scenes if only_held_out or not scene.held_out]
        scenes = [scene for scene in scenes if not scene.is_absent] or scenes
        count = min(most or len(scenes), len(scenes))
        return [scenes[place * len(scenes) // count] for place in range(count)]

    def select(
        self, split: str | None = None, names: Sequence[str] | None = None, for_testing: bool = False
    ) -> list[SceneEntry]:
        """Given neither, the training scenes or, for testing, the validation scenes."""
        if names:
            by_name = {scene.name: scene for scene in self.scenes}
            for name in names:
                if name not in by_name:
                    raise BoxplaceError(f"{self.version} has no scene '{name}'; {suggest(name, by_name)}")
            return [scene for scene in self.scenes if scene.name in names]
        if split:
            known = {name for scene in self.scenes for name in scene.splits}
            if split not in known:
                hint = suggest(split, known) if known else "its scenes are on no list"
                raise BoxplaceError(f"{self.version} has no scene of the split '{split}'; {hint}")
            return [scene for scene in self.scenes if split in scene.splits]
        if for_testing:
            if not (usable := [scene for scene in self.scenes if scene.held_out]):
                log.warning(f"None of the {len(self.scenes)} scenes is a validation scene: using them all.")
            return usable or list(self.scenes)
        usable = [scene for scene in self.scenes if not scene.held_out]
        if not usable:
            log.warning(f"All {len(self.scenes)} scenes are validation or test scenes: using them all.")
        elif unlisted := sum(not scene.splits for scene in usable):
            log.warning(
                f"{unlisted} of {len(self.scenes)} scenes are on no split's list: using them as training scenes."
            )
        return usable or list(self.scenes)
