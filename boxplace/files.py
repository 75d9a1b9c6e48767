"""Where prepared data lives, and how it is keyed."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_dir

from boxplace.drafts import staged
from boxplace.errors import BoxplaceError

if TYPE_CHECKING:
    import numpy as np

SETTLED_NS = 3 * 10**9  # The coarsest file systems keep time to 2 s.
_LARGE_BYTES = 1 << 26


def home() -> Path:
    folder = os.environ.get("BOXPLACE_HOME") or user_cache_dir("boxplace")
    if "://" in folder:
        raise BoxplaceError("BOXPLACE_HOME is a URL; it must be a folder, and each machine may have its own")
    return Path(folder).expanduser().resolve()


def cache() -> Path:
    """Each `KIND/KEY` in it is whole, never changes, and means the same on every machine."""
    return home() / "cache"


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
    note = cache() / "digests" / digest([str(path.absolute()) for path in paths], stamps)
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
