"""Joins the nuScenes tables into the index."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boxplace.datasets.catalogue import Catalogue, SceneEntry, is_held_out
from boxplace.datasets.index import write_batches
from boxplace.datasets.nuscenes import tables as t
from boxplace.datasets.nuscenes.joins import Readings, annotation_batches
from boxplace.datasets.nuscenes.splits import Splits
from boxplace.datasets.road import MAX_SCENE_M
from boxplace.errors import BoxplaceError
from boxplace.files import digest, remembered_digest


def _map_files(dataroot: Path, tables: Path) -> dict[str, Path]:
    """By log token: the map expansion where there is one, else the raster mask."""
    maps = t.read_table(tables, "map", t.Map)
    rasters = {log: t.checked_file(row.filename, maps.path) for row in maps.values() for log in row.log_tokens}
    logs = t.read_table(tables, "log", t.Log)
    files = {}
    for log in logs.values():
        expansion = dataroot / t.checked_file(f"maps/expansion/{log.location}.json", logs.path)
        raster = dataroot / rasters.get(log.token, "")
        if expansion.is_file():
            files[log.token] = expansion
        elif raster.suffix == ".png" and raster != dataroot / t.NO_MAP and raster.is_file():
            files[log.token] = raster
    return files


def fingerprint(dataroot: Path, tables: Path) -> str:
    """Of all that the index is made from."""
    maps = sorted(set(_map_files(dataroot, tables).values()))
    return digest(
        tables.name,
        remembered_digest([*(tables / f"{name}.json" for name in t.TABLES), *tables.glob("splits.json"), *maps]),
    )


def write_index(dataroot: Path, tables: Path, index: Path) -> None:
    scenes, samples = t.read_table(tables, "scene", t.Scene), t.read_table(tables, "sample", t.Sample)
    tokens = defaultdict(list)
    for sample in sorted(samples.values(), key=lambda sample: sample.timestamp):
        tokens[scenes[sample.scene_token].token].append(sample.token)
    used = [scene for scene in scenes.values() if tokens[scene.token]]
    if not used:
        raise BoxplaceError(f"{samples.path}: holds no samples")
    numbers = {scene.token: number for number, scene in enumerate(used)}
    index.mkdir()
    sensors, unread_channels = _write_readings(tables, Readings(tables, samples, numbers), samples, index)
    write_batches(index, "annotations", annotation_batches(tables, samples, numbers))
    maps, logs, splits = _map_files(dataroot, tables), t.read_table(tables, "log", t.Log), Splits(tables)
    map_names = {log: path.relative_to(dataroot).as_posix() for log, path in maps.items()}
    entries = [
        SceneEntry(
            number=number,
            name=scene.name,
            samples=tuple(tokens[scene.token]),
            splits=splits.of(scene.name),
            held_out=is_held_out(splits.of(scene.name)),
            location=logs[scene.log_token].location,
            lacks=" and ".join(_lacks(scene.log_token in maps, sensors[number])),
            map_file="" if _is_too_long(sensors[number]) else map_names.get(scene.log_token, ""),
            ends=_ends(sensors[number]),
        )
        for number, scene in enumerate(used)
    ]
    attributes, categories = (
        tuple(row.name for row in t.read_table(tables, name, t.Named).values()) for name in ("attribute", "category")
    )
    catalogue = Catalogue(
        version=tables.name,
        scenes=tuple(entries),
        attributes=attributes,
        categories=categories,
        unread_channels=unread_channels,
        map_digests={name: remembered_digest([dataroot / name]) for name in sorted(set(map_names.values()))},
    )
    (index / "catalogue.json").write_text(catalogue.model_dump_json())


def _write_readings(
    tables: Path, readings: Readings, samples: t.ByToken[t.Sample], index: Path
) -> tuple[list[pa.RecordBatch], tuple[str, ...]]:
    """Gives those of the key frames, and the channels that were left out."""
    sensors = list(readings.batches(of_key_frames=True))
    if bare := samples.keys() - {token for batch in sensors for token in batch["sample"].unique().to_pylist()}:
        raise BoxplaceError(f"{tables / 'sample_data.json'}: has no key frame for the sample '{min(bare)}'")
    write_batches(index, "sensors", sensors)
    write_batches(index, "sweeps", readings.batches(of_key_frames=False))
    return sensors, readings.unread_channels


def _lacks(has_map: bool, sensors: pa.RecordBatch) -> Iterator[str]:
    if not has_map:
        yield "a map (maps/expansion/<location>.json, or the PNG that map.json names)"
    for modality in sorted({"camera", "lidar"} - set(sensors["modality"].unique().to_pylist())):
        yield f"a {modality}"
    # In each of these cases, some file would go into the export without the vehicle that its labels have.
    if len(lidars := sorted(_of(sensors, "lidar", "channel").unique().to_pylist())) > 1:
        yield f"a single lidar (only one can be edited, so merge {', '.join(lidars)} or keep one in sample_data.json)"
    pairs = pc.binary_join_element_wise(sensors["sample"], sensors["channel"], "/")
    for keys, what in ((pairs, "a single key frame per sample and sensor"), (sensors["file"], "a file per key frame")):
        if len(counts := keys.value_counts()) < len(keys):
            repeated = counts.field("values")[int(np.argmax(counts.field("counts")))]
            yield f"{what} (sample_data.json has {repeated} twice)"
    if _is_too_long(sensors):
        yield f"ego poses within {MAX_SCENE_M:,.0f} m of each other (split the scene)"


def _of(sensors: pa.RecordBatch, modality: str, column: str) -> pa.Array:
    return sensors[column].filter(pc.equal(sensors["modality"], modality))


def _ends(sensors: pa.RecordBatch) -> dict[str, tuple[str, str]]:
    files = {modality: _of(sensors, modality, "file") for modality in ("camera", "lidar")}
    return {modality: (names[0].as_py(), names[-1].as_py()) for modality, names in files.items() if len(names)}


def _is_too_long(sensors: pa.RecordBatch) -> bool:
    path_m = np.asarray(sensors["ego_m"].flatten()).reshape(-1, 3)
    return bool(np.ptp(path_m, axis=0).max() > MAX_SCENE_M)
