"""The store: a Zarr v3 group in which a shard is either whole or absent.

A worker writes its arrays under `attempts/<id>`, then creates the manifest `shards/<variant>/<scene>` only if there
is none. Readers follow manifests, so a worker that comes back late does no harm. The plan is written the same way.
"""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, ValidationError

from boxplace.arrays import Floats
from boxplace.destinations import refuse_occupied
from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.locations import Location, located, reaching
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


class _Manifest(BaseModel):
    attempt: str
    checksums: dict[str, str]
    summary: ShardSummary = ShardSummary()


class Store:
    def __init__(self, path: str | Location) -> None:
        self.path = located(path)
        self._nodes = Nodes(self.path)
        try:
            self.provenance = Provenance.model_validate((self._nodes.attributes("") or {})["boxplace"])
        except ValidationError as error:
            where = "".join(map(str, error.errors()[0]["loc"][:1]))
            raise BoxplaceError(f"{path}: not a store that this release can read ({where})") from None
        except KeyError:
            with reaching(self.path):
                cause = "not a boxplace store" if self.path.exists() else "no such store"
            raise BoxplaceError(f"{path}: {cause}") from None

    @classmethod
    def open_for(cls, path: Location, provenance: Provenance, plan: pd.DataFrame) -> Store:
        """Creates the store, or opens it to resume if the same run made it."""
        nodes, root = Nodes(path), {"boxplace": provenance.model_dump(mode="json")}
        try:
            refuse_occupied(path, "store")
        except BoxplaceError:
            if nodes.attributes("") is None:
                raise
        else:
            nodes.put_group("", root)
        store = cls(path)
        old, new = store.provenance.identity(), provenance.identity()
        if name := next((name for name in new if old.get(name) != new[name]), None):
            raise BoxplaceError(f"{path}: {_difference(name, old.get(name), provenance)}")
        if store.provenance.dataroot != provenance.dataroot:  # The same data has moved.
            nodes.put_group("", root, replace=True)
            store.provenance = provenance
        if store.damage(None):
            nodes.delete(_PLAN)
            for name in ("attempts", "shards", *(f"shards/{variant}" for variant in store.variants)):
                nodes.put_group(name, {})
            store._publish(_PLAN, to_arrays("plan", plan), column_names("plan"), ShardSummary())
        return store

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(key.split("/")[0] for key in self.provenance.shards))

    def plan(self) -> pd.DataFrame:
        return self._table(self._manifest(None), "plan")

    def has(self, key: str) -> bool:
        with reaching(self.path):
            return (self.path / _node(key) / "zarr.json").exists()

    def commit(self, key: str, data: ShardData) -> None:
        arrays = {name: getattr(data, name) for name in SHARD_ARRAYS}
        columns = {name: list(names) for name, (_, names) in SHARD_ARRAYS.items()}
        for table in SHARD_TABLES:
            arrays |= to_arrays(table, getattr(data, table))
            columns |= column_names(table)
        if Store(self.path).provenance.identity() != self.provenance.identity():
            raise BoxplaceError(f"{self.path}: has been replaced by another run's store")
        self._publish(_node(key), arrays, columns, data.summary)

    def summary(self, key: str) -> ShardSummary:
        return self._manifest(key).summary

    def table(self, key: str, table: str) -> pd.DataFrame:
        return self._table(self._manifest(key), table)

    def read(self, key: str, lazily: bool = False) -> ShardData:
        """Lazily, the large arrays are read piece by piece as they are used."""
        manifest = self._manifest(key)
        arrays: dict[str, Any] = {
            name: LazyArray(self._nodes, f"{manifest.attempt}/{name}") if lazily else self._array(manifest, name)
            for name in SHARD_ARRAYS
        }
        tables = {table: self._table(manifest, table) for table in SHARD_TABLES}
        return ShardData(**tables, **arrays, summary=manifest.summary)

    def damage(self, key: str | None) -> str | None:
        """Reads all of a shard, or of the plan, and says what is wrong with it."""
        try:
            manifest = self._manifest(key)
            for name in manifest.checksums:
                self._array(manifest, name)
        except DamagedError as error:
            return str(error)
        return None

    def discard(self, key: str) -> None:
        self._nodes.delete(_node(key))

    def prune(self) -> None:
        """Deletes what killed workers left. Every shard must be there: then no attempt can still win."""
        attempts = {f"attempts/{name}" for name in self._nodes.children("attempts")}
        for attempt in attempts - {self._manifest(key).attempt for key in (None, *self.provenance.shards)}:
            self._nodes.delete(attempt)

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

    def _publish(
        self, node: str, arrays: dict[str, Floats], columns: dict[str, list[str]], summary: ShardSummary
    ) -> None:
        attempt = f"attempts/{uuid.uuid4().hex}"
        try:
            checksums = {n: self._nodes.write(f"{attempt}/{n}", values, columns[n]) for n, values in arrays.items()}
        except BoxplaceError:
            with suppress(BoxplaceError):
                self._nodes.delete(attempt)  # The disk may be full.
            raise
        manifest = _Manifest(attempt=attempt, checksums=checksums, summary=summary)
        self._nodes.put_group(node, manifest.model_dump(mode="json"))
        if (winner := self._nodes.attributes(node)) is None:
            raise BoxplaceError(f"{self.path / node}: cannot be written; is a file in its place?")
        if winner.get("attempt") != attempt:
            self._nodes.delete(attempt)

    def _manifest(self, key: str | None) -> _Manifest:
        """With no key, the plan's."""
        if (attributes := self._nodes.attributes(node := _node(key))) is None:
            raise DamagedError(f"{self.path}: unfinished ({node} is missing); run the same augment again")
        try:
            return _Manifest.model_validate(attributes)
        except ValidationError:
            raise DamagedError(f"{self.path / node}: damaged (it is no manifest)") from None

    def _table(self, manifest: _Manifest, table: str) -> pd.DataFrame:
        return from_arrays(table, {name: self._array(manifest, name) for name in column_names(table)})

    def _array(self, manifest: _Manifest, name: str) -> Floats:
        return self._nodes.read(f"{manifest.attempt}/{name}", manifest.checksums.get(name, ""))


def _node(key: str | None) -> str:
    return _PLAN if key is None else f"shards/{key}"


def _difference(name: str, old: object, provenance: Provenance) -> str:
    if name == "source_fingerprint":
        return f"the tables or maps of {provenance.dataroot} have changed since; restore them, or name a new store"
    change = f" ({old}, not {provenance.settings[name]})" if name in provenance.settings else ""
    return f"was made with another {name.replace('_', ' ')}{change}; name a new store"
