"""Rows that are made from one scene's frames once, and kept in an Arrow file that is named by their source."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame
from boxplace.datasets.index import Dataset
from boxplace.drafts import staged
from boxplace.files import cache, digest, remembered_digest
from boxplace.models.prompts import sam_source
from boxplace.preparing.masks import MASK_FORMAT
from boxplace.progress import Progress

_DATAROOT = "<dataroot>"  # The same content may lie elsewhere next time.
_only_looking = ContextVar("only_looking", default=False)


class _UnpreparedError(Exception):
    pass


@dataclass(frozen=True)
class ScenePart:
    path: Path
    count: int
    bad_frames: tuple[str, ...]  # Why each was skipped.


SceneStep = Callable[[Dataset, SceneEntry, Callable[[int], None]], ScenePart]
# Runs a step on each scene, here or on a cluster. The text says what it makes.
Prepare = Callable[[SceneStep, Dataset, Sequence[SceneEntry], str], list[Path]]


def prepare_here(step: SceneStep, dataset: Dataset, scenes: Sequence[SceneEntry], what: str) -> list[Path]:
    progress = Progress(f"Preparing {what}", sum(len(scene.samples) for scene in scenes), "frames")
    return [step(dataset, scene, progress.advance).path for scene in scenes]


def if_prepared(step: SceneStep, dataset: Dataset, scene: SceneEntry) -> ScenePart | None:
    """What the step gives, if this machine has it already."""
    with _only_looking.set(True), suppress(_UnpreparedError):
        return step(dataset, scene, lambda _: None)
    return None


def key_files_digest(frames: Sequence[Frame]) -> str:
    files = [p.path for f in frames for p in f.pictures] + [cloud.path for f in frames for cloud in f.clouds]
    return remembered_digest(path for path in files if path.is_file())


def cached_rows(
    folder: str,
    schema: pa.Schema,
    dataset: Dataset,
    scene: SceneEntry,
    make: Callable[[list[Frame]], Iterable[list[dict[str, Any]]]],
    advance: Callable[[int], None],
) -> ScenePart:
    """`make` yields as many lists of rows as it is given frames."""
    frames = dataset.frames(scene)
    sensors = key_files_digest(frames)
    path = cache() / folder / f"{digest(dataset.fingerprint, scene.number, sensors, MASK_FORMAT, sam_source())}.arrow"
    if path.exists():
        advance(len(frames))
    elif _only_looking.get():
        raise _UnpreparedError
    else:
        faults = [frame.fault.replace(str(dataset.dataroot), _DATAROOT) for frame in frames if frame.fault]
        good, rows = [frame for frame in frames if not frame.fault], []
        advance(len(faults))
        for more in make(good) if good else ():
            rows += more
            advance(1)
        schema = schema.with_metadata({"faults": json.dumps(faults)})
        with staged(path) as draft, pa.ipc.new_file(str(draft), schema) as writer:
            writer.write_table(pa.Table.from_pylist(rows, schema))
    table = read_rows([path])
    causes = json.loads(table.schema.metadata[b"faults"])
    return ScenePart(path, len(table), tuple(cause.replace(_DATAROOT, str(dataset.dataroot)) for cause in causes))


def read_rows(paths: Sequence[Path]) -> pa.Table:
    """Mapped into memory, not read."""
    return pa.concat_tables(pa.ipc.open_file(pa.memory_map(str(path))).read_all() for path in paths)
