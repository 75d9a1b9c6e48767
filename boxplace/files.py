"""Where prepared data lives, how it is keyed, and how it appears whole or not at all."""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_dir

from boxplace.errors import BoxplaceError

if TYPE_CHECKING:
    import numpy as np

SETTLED_NS = 3 * 10**9  # The coarsest file systems keep time to 2 s.
_LARGE_BYTES = 1 << 26


def home() -> Path:
    folder = os.environ.get("BOXPLACE_HOME") or user_cache_dir("boxplace")
    if "://" in folder:
        raise BoxplaceError("BOXPLACE_HOME is a URL; it must be a folder, on a shared file system for a cluster")
    return Path(folder).expanduser().resolve()


def digest(*parts: object) -> str:
    """32 hex digits, the length of a nuScenes token."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def seeded(*parts: object) -> np.random.Generator:
    import numpy as np  # The command line's help need not wait for it.

    return np.random.default_rng(int(digest(*parts), 16))


def digest_files(paths: Iterable[Path]) -> str:
    return digest(list(map(_sha256, paths)))


def remembered_digest(paths: Iterable[Path]) -> str:
    """What `digest_files` gives, without reading the files again while none of them has been touched."""
    paths, started_ns = list(paths), time.time_ns()
    stamps = _stamps(paths)
    note = home() / "digests" / digest([str(path.absolute()) for path in paths], stamps)
    if note.exists() and len(known := note.read_text()) == len(note.name):  # A crash can leave it empty.
        return known
    with ThreadPoolExecutor() as pool:
        is_large = any(size_bytes > _LARGE_BYTES for size_bytes, *_ in stamps)
        value = digest(list((pool.map if is_large else map)(_sha256, paths)))
    # A file that was written within the last tick of its clock could change again and keep its stamp.
    if all(max(times_ns) < started_ns - SETTLED_NS for _, _, *times_ns in stamps) and stamps == _stamps(paths):
        with staged(note) as draft:
            draft.write_text(value)
    return value


def _stamps(paths: Iterable[Path]) -> list[tuple[int, int, int, int]]:
    """A tool can put a file's mtime back, but not its ctime."""
    return [(found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns) for found in map(Path.stat, paths)]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
