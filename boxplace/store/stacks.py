"""A store of layered pictures: scenes that were made as layers, or pictures that a model has split."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.locations import Location, located
from boxplace.stacks import Stack
from boxplace.store.bundles import Bundles, Manifest, first_difference, found, read_root
from boxplace.store.nodes import Nodes

_ROOT = "boxplace_layers"
_COLUMNS = {"pixels": ["red", "green", "blue", "alpha", "shadow"], "depths": ["depth_m"]}


class StackProvenance(BaseModel):
    format_version: Literal[1] = 1
    settings: dict[str, Any]  # All that decides its content.
    shards: int
    is_split: bool = False  # Its layers are a model's guesses.
    scenes: tuple[str, ...] = ()  # The recorded scenes that it shows,
    held_out_scenes: tuple[str, ...] = ()  # and those of them that are for validation or tests.

    @classmethod
    def of_scenes(
        cls,
        settings: dict[str, Any],
        shards: int,
        dataset: Dataset,
        scenes: Sequence[SceneEntry],
        donors: Sequence[SceneEntry] = (),
        **more: Any,
    ) -> StackProvenance:
        return cls(
            settings=settings
            | {"dataset": dataset.fingerprint, "choice_of_scenes": digest([s.number for s in scenes])},
            shards=shards,
            scenes=tuple(dict.fromkeys(scene.name for scene in (*scenes, *donors))),
            held_out_scenes=tuple(dict.fromkeys(scene.name for scene in (*scenes, *donors) if scene.held_out)),
            **more,
        )


class _Entry(BaseModel):
    name: str
    width_px: int
    height_px: int
    classes: tuple[str, ...]
    is_crowded: bool
    is_held_out: bool = False


class _StackManifest(Manifest):
    stacks: list[_Entry]


class StackStore:
    def __init__(self, path: str | Location) -> None:
        self.path = located(path)
        self._nodes = Nodes(self.path)
        self._bundles = Bundles(self._nodes, _StackManifest, "command")
        self.provenance = read_root(self._nodes, _ROOT, StackProvenance, "store of layers")

    @classmethod
    def open_for(cls, path: Location, provenance: StackProvenance) -> StackStore:
        """Creates the store, or opens it to resume if the same run made it."""
        found(Nodes(path), {_ROOT: provenance.model_dump(mode="json")})
        store = cls(path)
        old, new = store.provenance.settings, provenance.model_dump(mode="json")["settings"]
        if name := first_difference(old, new):
            raise BoxplaceError(f"{path}: was made with another {name.replace('_', ' ')}; name a new store")
        for name in ("attempts", "shards"):
            store._nodes.put_group(name, {})
        return store

    def missing(self) -> list[int]:
        """The shards that are still to make. Damaged ones are deleted, and count too."""
        numbers = [number for number in range(self.provenance.shards) if self._bundles.damage(_node(number))]
        for number in numbers:
            self._nodes.delete(_node(number))
        return numbers

    def commit(self, number: int, stacks: Sequence[Stack]) -> None:
        blocks = [np.concatenate([one.layers, one.shadows[..., None]], 3).reshape(-1, 5) for one in stacks]
        arrays = {
            "pixels": np.vstack([np.zeros((0, 5), np.uint8), *blocks]),
            "depths": np.vstack([np.zeros((0, 1)), *(one.depths_m.reshape(-1, 1) for one in stacks)], dtype="f2"),
        }
        entries = [
            _Entry(
                name=one.name,
                width_px=one.layers.shape[2],
                height_px=one.layers.shape[1],
                classes=one.classes,
                is_crowded=one.is_crowded,
                is_held_out=one.is_held_out,
            )
            for one in stacks
        ]
        if StackStore(self.path).provenance != self.provenance:
            raise BoxplaceError(f"{self.path}: has been replaced by another run's store")
        self._bundles.publish(_node(number), arrays, _COLUMNS, stacks=entries)

    def read(self, number: int) -> list[Stack]:
        manifest, stacks, start = self._bundles.manifest(_node(number)), [], 0
        pixels, depths_m = (self._bundles.array(manifest, name) for name in _COLUMNS)
        for entry in manifest.stacks:
            shape = (1 + len(entry.classes), entry.height_px, entry.width_px)
            rows = slice(start, start := start + int(np.prod(shape)))
            block, own_m = pixels[rows].reshape(*shape, 5), depths_m[rows].reshape(shape)
            facts = entry.model_dump(exclude={"width_px", "height_px"})
            stacks.append(Stack(block[..., :4], block[..., 4], own_m, **facts))
        return stacks

    def __iter__(self) -> Iterator[Stack]:
        return (stack for number in range(self.provenance.shards) for stack in self.read(number))

    def counts(self) -> list[int]:
        """Of the stacks in each shard."""
        return [len(manifest.stacks) for manifest in self._manifests()]

    def crowded(self) -> list[str]:
        return [entry.name for manifest in self._manifests() for entry in manifest.stacks if entry.is_crowded]

    def content_digest(self) -> str:
        return digest([manifest.checksums for manifest in self._manifests()])

    def prune(self) -> None:
        self._bundles.prune(map(_node, range(self.provenance.shards)))

    def _manifests(self) -> list[_StackManifest]:
        return [self._bundles.manifest(_node(number)) for number in range(self.provenance.shards)]


def holds_stacks(path: str | Location) -> bool:
    return _ROOT in (Nodes(located(path)).attributes("") or {})


def _node(number: int) -> str:
    return f"shards/{number}"
