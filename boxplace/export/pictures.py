"""Writes edited pictures as their sources were written."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, JpegImagePlugin

from boxplace.arrays import Pixels
from boxplace.errors import BoxplaceError
from boxplace.files import digest_files
from boxplace.store.shard import ShardData


def write_pictures(shard: ShardData, dataroot: Path, destination: Path) -> None:
    for file, source_digest in shard.patches[["file", "source_digest"]].drop_duplicates().to_numpy():
        path = dataroot / file
        if not path.is_file() or digest_files([path]) != source_digest:
            raise BoxplaceError(f"{path}: is gone or has changed since it was edited")
        (destination / file).parent.mkdir(parents=True, exist_ok=True)
        with (destination / file).open("xb") as target:
            save_like(path, shard.edited(file, np.asarray(Image.open(path).convert("RGB"))), target)


def save_like(source_path: Path, pixels: Pixels, target: BinaryIO) -> None:
    with Image.open(source_path) as source:
        options = {}
        if isinstance(source, JpegImagePlugin.JpegImageFile):
            # Other tables would change pixels all over the picture, a mark that a detector can learn.
            options = {"qtables": source.quantization, "subsampling": JpegImagePlugin.get_sampling(source)}
        Image.fromarray(pixels).convert(source.mode).save(target, source.format, **options)
