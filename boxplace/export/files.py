"""Writes a shard's edited files as their sources were written, and links the others."""

import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISREG
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin

from boxplace.arrays import Pixels
from boxplace.datasets.clouds import cloud_bytes, read_cloud
from boxplace.datasets.frames import Picture, pixels_of
from boxplace.drafts import staged
from boxplace.geometry.windows import Window, exceeds
from boxplace.store.shard import ShardData

_HALF_CHROMA = 2  # Pillow's name for 4:2:0.


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """It is whole once it has its name, so a resumed export can keep it. No link is ever written through."""
    with staged(path) as draft, draft.open("xb") as file:
        yield file


def write_file(path: Path, content: bytes) -> None:
    with new_file(path) as file:
        file.write(content)


def write_edited(shard: ShardData, dataroot: Path, destination: Path) -> set[str]:
    """Gives the files' names."""

    def write(file: str) -> None:
        with new_file(destination / file) as target, Image.open(dataroot / file) as image:
            before = pixels_of(image)
            save_like(dataroot / file, shard.edited(file, before), target, before)

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:  # Pillow codes without the interpreter's lock.
        list(pool.map(write, (file for file in shard.patches["file"].unique() if not (destination / file).exists())))
    for row in (row for row in shard.clouds.itertuples() if not (destination / row.file).exists()):
        rows = shard.change(row.file).applied(read_cloud(dataroot / row.file, row.fields))
        write_file(destination / row.file, cloud_bytes(rows))
    return {*shard.patches["file"], *shard.clouds["file"]}


def save_like(source_path: Path, pixels: Pixels, target: BinaryIO, before: Pixels | None = None) -> None:
    """A JPEG that is written any other way changes all over, a mark that a detector can learn.

    `before` are the source's pixels, if they are at hand.
    """
    with Image.open(source_path) as source:
        options = jpeg_options(source)
        if options and source.mode == "RGB":
            image = _stored_planes(source_path, options["subsampling"] == _HALF_CHROMA)
            is_edited = exceeds(cv2.absdiff(pixels, pixels_of(source) if before is None else before), 0)
            if (window := Window(0, 0, *source.size).narrowed_to(is_edited)).area_px:
                new, mask = (Image.fromarray(window.cut(array)) for array in (pixels, is_edited))
                image.paste(new.convert("YCbCr"), (window.left, window.top), mask)
        else:
            image = Image.fromarray(pixels).convert(source.mode)
        image.save(target, source.format, **options)


def jpeg_options(source: Image.Image) -> dict[str, Any]:
    """What encodes a picture with the source's own tables; nothing for another format."""
    if not isinstance(source, JpegImagePlugin.JpegImageFile):
        return {}
    return {"qtables": source.quantization, "subsampling": JpegImagePlugin.get_sampling(source)}


def _stored_planes(path: Path, is_chroma_halved: bool) -> Image.Image:
    """As the encoder saw them. Going through RGB would clip them, and smooth the chroma once more."""
    with Image.open(path) as whole, Image.open(path) as half:
        whole.draft("L" if is_chroma_halved else "YCbCr", whole.size)
        if not is_chroma_halved:
            return whole.convert("YCbCr")
        half.draft("YCbCr", (whole.width // 2, whole.height // 2))  # At half size, libjpeg leaves chroma as it is.
        halves = (np.asarray(plane) for plane in half.convert("YCbCr").split()[1:])
        doubled = (cv2.resize(plane, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST_EXACT) for plane in halves)
        chroma = (Image.fromarray(plane[: whole.height, : whole.width]) for plane in doubled)
        return Image.merge("YCbCr", (whole, *chroma))


def carry(paths: Iterable[Path], dataroot: Path, destination: Path, copy: bool) -> None:
    """Links or copies the source's files that the export does not have yet."""
    for path in paths:
        target = destination / path.relative_to(dataroot)
        try:
            is_file = S_ISREG(path.stat().st_mode)  # Path.is_file would take a failing mount for an absent file.
        except FileNotFoundError, NotADirectoryError:
            continue
        if is_file and not target.exists():
            _carry(path, target, copy)


def write_picture(picture: Picture, target: Path, copy: bool) -> None:
    if target.exists():
        return
    if picture.overlays:
        with new_file(target) as file:
            save_like(picture.path, picture.read(), file)
    else:
        _carry(picture.path, target, copy)


def _carry(path: Path, target: Path, copy: bool) -> None:
    if copy:
        with staged(target) as draft:
            shutil.copyfile(path, draft)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(path)
