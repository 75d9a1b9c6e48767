"""An edit on its way from a slot in the plan to patches of pixels."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.datasets.frames import Frame
from boxplace.edits.views import View
from boxplace.geometry.boxes import Box
from boxplace.geometry.windows import Window
from boxplace.meshes.mesh import Mesh

DEFAULT_VARIANT = "default"
ACTIONS = ("insert", "remove", "replace", "flip", "move")
SCORED_RANGE_M = 50.0  # Benchmarks and trainers leave out what is farther.
MOVING_M_S = 0.5


class Declined(Exception):
    """This draw will not do. The message is the reason that is counted, so it holds no figures."""


@dataclass(frozen=True)
class Spot:
    """In the frame's ego coordinates: the box's centre, and its heading anticlockwise from x."""

    sample: str
    x_m: float
    y_m: float
    yaw_deg: float


@dataclass(frozen=True)
class Slot:
    """One edit to make. What it fixes stays through every redraw, so that hard cases do not thin out."""

    edit_id: str
    vehicle_class: str
    variant: str = DEFAULT_VARIANT
    track: str = ""
    action: str = "insert"
    target: str = ""  # The instance that any other action takes out.
    lasts: bool = False  # It stays through the scene.
    history: int = 0  # Or it is in so many key frames before its own, on a straight course.
    twin: str = ""  # Slots that share it draw one size and one look, whatever their variant.
    speed_m_s: float | None = None  # Along the road. None is drawn.
    range_m: tuple[float, float] | None = None
    yaw_deg: float | None = None  # None follows the road.
    tolerance_deg: float = 0  # How far a generator may turn it, to the heading that a donor really shows.
    wants_cover: bool = False  # Partly behind something, if such a spot can be found.
    wants_seam: bool = False  # Likewise, seen by two cameras.
    wants_motion: bool = False  # Likewise, driving.
    any_class: bool = False  # The class was drawn, not asked for, and may change if it fits nowhere.
    spot: Spot | None = None  # A user's row fixes all of it.
    waypoints: tuple[Spot, ...] = ()  # The later rows of a user's track.
    size_lwh_m: tuple[float | None, float | None, float | None] = (None, None, None)
    category: str = ""  # Where a user's row asks for one kind within the class.
    exemplar: str = ""  # The annotation or instance whose look a user's row asks for.
    line: int = 0  # In the user's plan file.

    @property
    def is_in_place(self) -> bool:
        return self.action in ("replace", "flip")


@dataclass(frozen=True)
class Shard:
    variant: str
    scene_number: int
    slots: tuple[Slot, ...]

    @property
    def key(self) -> str:
        return f"{self.variant}/{self.scene_number}"


@dataclass(frozen=True)
class Look:
    name: str = ""  # For people: the donor's annotation and camera, or the mesh.
    instance: str = ""  # The donor's.
    number: int = 0  # For the generator.
    shape: Mesh | None = None  # Where the generator knows it.


@dataclass(frozen=True, eq=False)
class Edit:
    """A new vehicle in one frame."""

    slot: Slot
    frame: Frame
    category: str
    box: Box  # The label, which is level.
    stance: Box  # As it leans with the ground.
    attribute: str
    views: tuple[View, ...]
    seed: int
    look: Look = Look()
    is_anchor: bool = True  # The frame that it was placed in, where it must show well.
    velocity_m_s: Floats = field(default_factory=lambda: np.zeros(3))
    # For casting: about where the cameras will be along its track, in the box's frame.
    viewpoints_m: Floats = field(default_factory=lambda: np.zeros((0, 3)))


Track = tuple[Edit, ...]  # One vehicle in each of its frames, the anchor first. It is kept or dropped whole.


@dataclass(frozen=True, eq=False)
class Layer:
    """A vehicle as one camera sees it, before anything hides it."""

    window: Window
    colour: Floats  # From 0 to 255.
    alpha: Floats
    shadow: Floats  # The share of the light that the background loses.
    solid: Mask | None = None  # The vehicle itself, where alpha covers more.


@dataclass(frozen=True, eq=False)
class Patch:
    """A window of a picture just after an edit. Pasting a picture's patches in order gives the edited picture."""

    channel: str
    window: Window
    pixels: Pixels
    silhouette: Mask
    visible: Mask  # The part of the silhouette that nothing hides, later edits included.


def pasted(picture: Pixels, patches: Iterable[Patch]) -> Pixels:
    result = picture.copy()
    for patch in patches:
        result[patch.window.slices()] = patch.pixels
    return result


@dataclass(frozen=True, eq=False)
class Painted:
    edit: Edit
    patches: list[Patch] = field(default_factory=list)

    @property
    def visible_share(self) -> float:
        whole_px = sum(int(patch.silhouette.sum()) for patch in self.patches)
        return sum(int(patch.visible.sum()) for patch in self.patches) / max(whole_px, 1)
