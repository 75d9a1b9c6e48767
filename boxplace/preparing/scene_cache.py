"""Rows that are made from one scene's frames once, and kept in an Arrow file that is named by their source."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame
from boxplace.datasets.index import Dataset
from boxplace.files import digest, digest_files, home, staged
from boxplace.models.prompts import sam_source
from boxplace.preparing.masks import MASK_FORMAT


@dataclass(frozen=True)
class ScenePart:
    path: Path
    count: int
    bad_frames: tuple[str, ...]  # Why each was skipped.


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
    good, faults = [frame for frame in frames if not frame.fault], tuple(frame.fault for frame in frames if frame.fault)
    sensors = digest_files(sensor.path for frame in good for sensor in (*frame.pictures, frame.sweep) if sensor)
    path = home() / folder / f"{digest(dataset.fingerprint, scene.number, sensors, MASK_FORMAT, sam_source())}.arrow"
    advance(len(frames) if path.exists() else len(faults))
    if not path.exists():
        rows = []
        for more in make(good) if good else ():
            rows += more
            advance(1)
        with staged(path) as draft, pa.ipc.new_file(str(draft), schema) as writer:
            writer.write_table(pa.Table.from_pylist(rows, schema))
    return ScenePart(path, len(read_rows([path])), faults)


def read_rows(paths: Sequence[Path]) -> pa.Table:
    """Mapped into memory, not read."""
    return pa.concat_tables(pa.ipc.open_file(pa.memory_map(str(path))).read_all() for path in paths)
