"""What one shard holds: four tables, and all its patches packed into one array."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import BaseModel

from boxplace.arrays import Pixels
from boxplace.edits.types import Patch
from boxplace.geometry.windows import Window

SHARD_TABLES = ("edits", "annotations", "patches", "rejects")
_HIDDEN, _VISIBLE = 1, 2


class ShardSummary(BaseModel):
    bad_frames: list[str] = []  # Why each was skipped.
    working_s: float = 0
    segmenting_s: float = 0  # Part of the working time.
    peak_memory_bytes: int = 0


@dataclass(frozen=True, eq=False)
class ShardData:
    edits: pd.DataFrame
    annotations: pd.DataFrame
    patches: pd.DataFrame
    rejects: pd.DataFrame
    pixels: Pixels  # Rows of red, green, blue and silhouette; a patch starts at its `offset`.
    summary: ShardSummary

    def patches_of(self, rows: pd.DataFrame) -> Iterator[Patch]:
        for row in rows.itertuples():
            window = Window(row.left, row.top, row.width, row.height)
            block = self.pixels[row.offset : row.offset + window.area_px].reshape(row.height, row.width, 4)
            yield Patch(row.channel, window, block[..., :3], block[..., 3] > 0, block[..., 3] == _VISIBLE)

    def edited(self, file: str, source: Pixels) -> Pixels:
        picture = source.copy()
        for patch in self.patches_of(self.patches[self.patches["file"] == file]):
            picture[patch.window.slices()] = patch.pixels
        return picture


def packed(patch: Patch) -> Pixels:
    silhouette = np.where(patch.visible, _VISIBLE, patch.silhouette * _HIDDEN).astype(np.uint8)
    return np.dstack([patch.pixels, silhouette]).reshape(-1, 4)
