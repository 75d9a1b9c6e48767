"""What a generator does. Planning, occlusion, compositing, checks, labels and storage are shared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from boxplace.arrays import Mask, Pixels
from boxplace.edits.types import Edit, Layer
from boxplace.edits.views import View


@dataclass(frozen=True, eq=False)
class PaintRequest:
    edit: Edit
    view: View
    picture: Pixels  # With the farther edits already in it.
    hidden: Mask  # The pixels of nearer objects.


class Generator(Protocol):
    batch: int

    def cast(self, edit: Edit) -> Edit:
        """Fixes one look for all of the edit's views, or raises Declined."""

    def paint(self, requests: Sequence[PaintRequest]) -> list[Layer]: ...
