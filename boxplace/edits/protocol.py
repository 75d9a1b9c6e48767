"""What a generator does. Planning, occlusion, compositing, checks, labels and storage are shared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from boxplace.arrays import Floats, Mask, Pixels
from boxplace.edits.types import Edit, Layer
from boxplace.edits.views import View

# Stands the edit again with another size, and turned by so many radians. It raises Declined if that breaks a rule.
Refit = Callable[[Floats, float], Edit]


@dataclass(frozen=True, eq=False)
class PaintRequest:
    edit: Edit
    view: View
    picture: Pixels  # With the farther edits already in it.
    hidden: Mask  # The pixels of nearer objects.


class Generator(Protocol):
    """One serves one scene."""

    batch: int

    def cast(self, edit: Edit, placed: Sequence[Edit], refit: Refit) -> Edit:
        """Fixes one look for all views, and the final box. Or it raises Declined. `placed` is the scene's others."""

    def follow(self, edit: Edit, neighbours: Sequence[Edit]) -> Edit:
        """Makes the look that was cast fit an edit in another frame of its track. Or it raises Declined."""

    def paint(self, requests: Sequence[PaintRequest]) -> list[Layer]: ...
