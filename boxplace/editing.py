"""One picture from one pose, without Prefect, Dask or a store."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from boxplace.augmenting.job import plan_job
from boxplace.augmenting.shard import fill_shard
from boxplace.errors import BoxplaceError
from boxplace.settings import AugmentSettings, make_settings

BANK_SCENES = 10  # They are cut in this process, for one picture.


@dataclass(frozen=True)
class EditedPicture:
    picture: Image.Image  # Of each camera that sees the vehicle, from left to right.
    label: dict[str, Any]  # As a row of the store's `edits`: the pose and size that the pixels really show.


def edit_picture(
    dataroot: str | Path,
    sample: str,
    x_m: float,
    y_m: float,
    yaw_deg: float,
    category: str = "car",
    tolerance_deg: float | None = None,
    **settings: Any,
) -> EditedPicture:
    """The pose is in the sample's ego frame. `settings` are those of augment, such as `generator` and `seed`."""
    cells = {
        "sample": sample,
        "category": category,
        "x_m": x_m,
        "y_m": y_m,
        "yaw_deg": yaw_deg,
        "tolerance_deg": tolerance_deg,
    }
    row = {name: str(value) for name, value in cells.items() if value is not None}
    job, (shard,) = plan_job(
        make_settings(
            AugmentSettings,
            {"bank_scenes": BANK_SCENES} | settings | {"dataroot": dataroot, "store": ".", "tracks": False},
        ),
        rows=[row],
    )
    data = fill_shard(job, shard)
    if data.edits.empty:
        causes = data.summary.bad_frames or data.rejects.nlargest(2, "draws")["reason"]
        raise BoxplaceError(f"{dataroot}, sample {sample}: no {category} can go there: {'; '.join(causes)}")
    label = data.edits.iloc[0].to_dict()
    frame = next(
        f for f in job.dataset.frames(job.dataset.catalogue.scenes[shard.scene_number]) if f.token == label["sample"]
    )
    # The camera in which the vehicle lies farthest to the right is the left one.
    centres = data.patches.assign(centre=data.patches["left"] + data.patches["width"] / 2).sort_values(
        "centre", ascending=False
    )
    views = [data.edited(picture.file, picture.read()) for picture in map(frame.picture, centres["channel"])]
    height_px = max(map(len, views))
    return EditedPicture(
        Image.fromarray(np.hstack([np.pad(v, [(0, height_px - len(v)), (0, 0), (0, 0)]) for v in views])), label
    )
