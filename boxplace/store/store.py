"""The store of an `augment` run: a Zarr v3 group in which the plan and each shard are either whole or absent."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel

from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.locations import Location, located
from boxplace.store.bundles import Bundles, Manifest, first_difference, found, read_root
from boxplace.store.nodes import DamagedError, LazyArray, Nodes
from boxplace.store.shard import SHARD_ARRAYS, SHARD_TABLES, ShardData, ShardSummary
from boxplace.store.tables import column_names, from_arrays, to_arrays

_PLAN = "plan"


class Provenance(BaseModel):
    format_version: Literal[1] = 1
    dataroot: Path
    version: str
    source_fingerprint: str
    generator: str
    generator_digest: str
    plan_digest: str
    settings: dict[str, Any]
    checker: dict[str, float]  # The heading checker's figures; none for a generator that needs none.
    shards: list[str]

    def identity(self) -> dict[str, Any]:
        return self.settings | self.model_dump(exclude={"dataroot", "settings", "checker"})


class _Manifest(Manifest):
    summary: ShardSummary = ShardSummary()


class Store:
    def __init__(self, path: str | Location) -> None:
        self.path = located(path)
        self._nodes = Nodes(self.path)
        self._bundles = Bundles(self._nodes, _Manifest, "augment")
        self.provenance = read_root(self._nodes, "boxplace", Provenance, "boxplace store")

    @classmethod
    def open_for(cls, path: Location, provenance: Provenance, plan: pd.DataFrame) -> Store:
        """Creates the store, or opens it to resume if the same run made it."""
        nodes, root = Nodes(path), {"boxplace": provenance.model_dump(mode="json")}
        found(nodes, root)
        store = cls(path)
        old, new = store.provenance.identity(), provenance.identity()
        if name := first_difference(old, new):
            raise BoxplaceError(f"{path}: {_difference(name, old.get(name), provenance)}")
        if store.provenance.dataroot != provenance.dataroot:  # The same data has moved.
            nodes.put_group("", root, replace=True)
            store.provenance = provenance
        if store.damage(None):
            nodes.delete(_PLAN)
            for name in ("attempts", "shards", *(f"shards/{variant}" for variant in store.variants)):
                nodes.put_group(name, {})
            store._bundles.publish(_PLAN, to_arrays("plan", plan), column_names("plan"))
        return store

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(key.split("/")[0] for key in self.provenance.shards))

    def plan(self) -> pd.DataFrame:
        return self._table(self._manifest(None), "plan")

    def has(self, key: str) -> bool:
        return self._bundles.has(_node(key))

    def commit(self, key: str, data: ShardData) -> None:
        arrays = {name: getattr(data, name) for name in SHARD_ARRAYS}
        columns = {name: list(names) for name, (_, names) in SHARD_ARRAYS.items()}
        for table in SHARD_TABLES:
            arrays |= to_arrays(table, getattr(data, table))
            columns |= column_names(table)
        if Store(self.path).provenance.identity() != self.provenance.identity():
            raise BoxplaceError(f"{self.path}: has been replaced by another run's store")
        self._bundles.publish(_node(key), arrays, columns, summary=data.summary)

    def summary(self, key: str) -> ShardSummary:
        return self._manifest(key).summary

    def table(self, key: str, table: str) -> pd.DataFrame:
        return self._table(self._manifest(key), table)

    def read(self, key: str, lazily: bool = False) -> ShardData:
        """Lazily, the large arrays are read piece by piece as they are used."""
        manifest = self._manifest(key)
        arrays: dict[str, Any] = {
            name: LazyArray(self._nodes, f"{manifest.attempt}/{name}")
            if lazily
            else self._bundles.array(manifest, name)
            for name in SHARD_ARRAYS
        }
        tables = {table: self._table(manifest, table) for table in SHARD_TABLES}
        return ShardData(**tables, **arrays, summary=manifest.summary)

    def damage(self, key: str | None) -> str | None:
        """Reads all of a shard, or of the plan, and says what is wrong with it."""
        return self._bundles.damage(_node(key))

    def discard(self, key: str) -> None:
        self._nodes.delete(_node(key))

    def prune(self) -> None:
        self._bundles.prune(map(_node, (None, *self.provenance.shards)))

    def record_verdict(self, failures: list[str]) -> None:
        self._nodes.put_group("gate", {"content": self.content_digest(), "failures": failures}, replace=True)

    def verdict(self) -> list[str] | None:
        """The gate's failures; None if it has not seen the store as it is now."""
        content = self.content_digest()
        with suppress(DamagedError):
            if (verdict := self._nodes.attributes("gate")) and verdict.get("content") == content:
                return list(verdict["failures"])
        return None

    def content_digest(self) -> str:
        return digest([self._manifest(key).checksums for key in self.provenance.shards])

    def _manifest(self, key: str | None) -> _Manifest:
        """With no key, the plan's."""
        return self._bundles.manifest(_node(key))

    def _table(self, manifest: _Manifest, table: str) -> pd.DataFrame:
        return from_arrays(table, {name: self._bundles.array(manifest, name) for name in column_names(table)})


def _node(key: str | None) -> str:
    return _PLAN if key is None else f"shards/{key}"


def _difference(name: str, old: object, provenance: Provenance) -> str:
    if name == "source_fingerprint":
        return f"the tables or maps of {provenance.dataroot} have changed since; restore them, or name a new store"
    if name == "layer_model" and old is None:
        return "was made without a layer model; add --no-reveal, or name a new store"
    change = f" ({old}, not {provenance.settings[name]})" if name in provenance.settings else ""
    return f"was made with another {name.replace('_', ' ')}{change}; name a new store"
