"""Finds a store's source again, and makes sure that it is still what the run read."""

from collections.abc import Iterator
from pathlib import Path

from boxplace.augmenting.resuming import require_unchanged
from boxplace.augmenting.validation import require_passed
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.frames import Frame
from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.errors import BoxplaceError
from boxplace.locations import Location
from boxplace.progress import Progress, log
from boxplace.store.shard import ShardData
from boxplace.store.store import Store


def source_of(store: Store, dataroot: Path | None = None) -> Dataset:
    provenance = store.provenance
    if dataroot is None and not provenance.dataroot.is_dir():
        raise BoxplaceError(
            f"{store.path}: its source {provenance.dataroot} is gone; say where it is now with --dataroot"
        )
    dataset = open_dataset(dataroot or provenance.dataroot, provenance.version)
    if dataset.fingerprint != provenance.source_fingerprint:
        raise BoxplaceError(f"{dataset.dataroot}: its tables or maps have changed since {store.path} was made")
    return dataset


def variant_shards(store: Store, variant: str | None) -> list[str]:
    variants = store.variants
    if variant is None and len(variants) > 1:
        raise BoxplaceError(f"{store.path}: holds several variants ({', '.join(variants)}); choose one with --variant")
    if variant is not None and variant not in variants:
        raise BoxplaceError(f"{store.path}: has no variant '{variant}', only {', '.join(variants)}")
    return [key for key in store.provenance.shards if key.startswith(f"{variant or variants[0]}/")]


class Edited:
    """One variant of a store that has passed the gate, together with its source."""

    def __init__(self, path: str | Location, variant: str | None = None, dataroot: Path | None = None) -> None:
        self.store = Store(path)
        self.keys = {scene_number(key): key for key in variant_shards(self.store, variant)}
        require_passed(self.store)
        self.source = source_of(self.store, dataroot)

    def check_source(self, number: int) -> None:
        require_unchanged(self.store, self.keys[number], self.source, self.source.catalogue.scenes[number])

    def shard(self, number: int) -> ShardData:
        """Only if its scene's files are as they were."""
        self.check_source(number)
        return self.store.read(self.keys[number])

    def frames(self, edited_only: bool) -> Iterator[tuple[SceneEntry, Frame, ShardData | None]]:
        """Each key frame of the source, with its edits in it. An unreadable one is named and left out."""
        scenes = [scene for scene in self.source.catalogue.scenes if scene.number in self.keys or not edited_only]
        if edited_only and not any(len(self.store.table(key, "edits")) for key in self.keys.values()):
            raise BoxplaceError(f"{self.store.path}: this variant has no edited frame")
        progress = Progress("Export", sum(len(scene.samples) for scene in scenes), "frames")
        for scene in scenes:
            shard = self.shard(scene.number) if scene.number in self.keys else None
            for frame in self.source.frames(scene):
                if shard and frame.token in shard.samples:
                    yield scene, shard.applied(frame), shard
                elif not edited_only and frame.fault:
                    log.warning(f"Left out a frame: {frame.fault}")
                elif not edited_only:
                    yield scene, frame, None
                progress.advance()


def scene_number(key: str) -> int:
    return int(key.split("/")[1])
