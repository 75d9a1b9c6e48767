"""Writes a shard's edited files as their sources were written, and links the others."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin

from boxplace.arrays import Pixels
from boxplace.datasets.clouds import cloud_bytes, read_cloud
from boxplace.datasets.frames import Picture
from boxplace.store.shard import ShardData

_HALF_CHROMA = 2  # Pillow's name for 4:2:0.


def new_file(path: Path) -> BinaryIO:
    """Never opens a link, or any file that exists."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("xb")


def write_file(path: Path, content: bytes) -> None:
    with new_file(path) as file:
        file.write(content)


def write_edited(shard: ShardData, dataroot: Path, destination: Path) -> set[str]:
    """Gives the files' names."""
    for file in shard.patches["file"].unique():
        with new_file(destination / file) as target, Image.open(dataroot / file) as image:
            save_like(dataroot / file, shard.edited(file, np.asarray(image.convert("RGB"))), target)
    for row in shard.clouds.itertuples():
        rows = shard.change(row.file).applied(read_cloud(dataroot / row.file, row.fields))
        write_file(destination / row.file, cloud_bytes(rows))
    return {*shard.patches["file"], *shard.clouds["file"]}


def save_like(source_path: Path, pixels: Pixels, target: BinaryIO) -> None:
    """A JPEG that is written any other way changes all over, a mark that a detector can learn."""
    with Image.open(source_path) as source:
        image, options = Image.fromarray(pixels).convert(source.mode), {}
        if isinstance(source, JpegImagePlugin.JpegImageFile):
            options = {"qtables": source.quantization, "subsampling": JpegImagePlugin.get_sampling(source)}
            if source.mode == "RGB":
                is_edited = Image.fromarray(cv2.absdiff(pixels, np.asarray(source)).max(2) > 0)
                stored = _stored_planes(source_path, options["subsampling"] == _HALF_CHROMA)
                image = Image.composite(image.convert("YCbCr"), stored, is_edited)
        image.save(target, source.format, **options)


def _stored_planes(path: Path, is_chroma_halved: bool) -> Image.Image:
    """As the encoder saw them. Going through RGB would clip them, and smooth the chroma once more."""
    with Image.open(path) as whole, Image.open(path) as half:
        whole.draft("YCbCr", whole.size)
        if not is_chroma_halved:
            return whole.convert("YCbCr")
        half.draft("YCbCr", (whole.width // 2, whole.height // 2))  # At half size, libjpeg leaves chroma as it is.
        doubled = half.convert("YCbCr").resize((2 * half.width, 2 * half.height), Image.Resampling.NEAREST)
        return Image.merge(
            "YCbCr", (whole.convert("YCbCr").getchannel(0), *doubled.crop((0, 0, *whole.size)).split()[1:])
        )


def carry(paths: Iterable[Path], dataroot: Path, destination: Path, copy: bool) -> None:
    """Links or copies the source's files that the export does not have yet."""
    for path in paths:
        target = destination / path.relative_to(dataroot)
        if path.is_file() and not target.exists():
            _carry(path, target, copy)


def write_picture(picture: Picture, target: Path, copy: bool) -> None:
    if picture.overlays:
        with new_file(target) as file:
            save_like(picture.path, picture.read(), file)
    else:
        _carry(picture.path, target, copy)


def _carry(path: Path, target: Path, copy: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if copy:
        shutil.copyfile(path, target)
    else:
        target.symlink_to(path)
