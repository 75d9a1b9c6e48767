"""Where prepared data lives, how it is keyed, and how it appears whole or not at all."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_dir

from boxplace.errors import BoxplaceError

if TYPE_CHECKING:
    import numpy as np


def home() -> Path:
    folder = os.environ.get("BOXPLACE_HOME") or user_cache_dir("boxplace")
    if "://" in folder:
        raise BoxplaceError("BOXPLACE_HOME is a URL; it must be a folder, on a shared file system for a cluster")
    return Path(folder).expanduser().resolve()


def digest(*parts: object) -> str:
    """32 hex digits, the length of a nuScenes token."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def seeded(*parts: object) -> "np.random.Generator":
    import numpy as np  # The command line's help need not wait for it.

    return np.random.default_rng(int(digest(*parts), 16))


def digest_files(paths: Iterable[Path]) -> str:
    sums = []
    for path in paths:
        with path.open("rb") as file:
            sums.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(sums)


@contextmanager
def staged(final: Path) -> Iterator[Path]:
    """Yields a free name for a file or folder, which takes the final name if the block ends well."""
    final.parent.mkdir(parents=True, exist_ok=True)
    draft = final.with_name(f".partial-{uuid.uuid4().hex[:8]}-{final.name}")
    try:
        yield draft
        draft.replace(final)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def refuse_inside(destination: Path, dataroot: Path) -> None:
    """The source's top folders may be links to other disks, which are the source too."""
    for folder in [dataroot, *dataroot.iterdir()]:
        if destination.resolve().is_relative_to(folder.resolve()):
            raise BoxplaceError(f"{destination}: lies inside the source {dataroot}, which is never written to")


def refuse_occupied(destination: Path, kind: str) -> None:
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise BoxplaceError(f"{destination}: already exists; name a new or empty folder for the {kind}")


def refuse_foreign(path: Path, start: str, kind: str) -> None:
    """A file is replaced only if it starts as ours do."""
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(start)) != start.encode():
                raise BoxplaceError(f"{path}: already exists, and is no {kind}; name another place with --out")


@contextmanager
def new_picture(path: Path, dataroot: Path) -> Iterator[Path]:
    """Checks the name before the work that makes the picture."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise BoxplaceError(f"{path}: name a .png or .jpg file")
    refuse_inside(path, dataroot)
    with staged(path) as draft:
        yield draft
