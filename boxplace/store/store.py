"""The store: a Zarr v3 group in which a shard is either whole or absent.

A worker writes its arrays under `attempts/<id>`, then creates the manifest `shards/<variant>/<scene>` only if there
is none. Readers follow manifests, so a worker that comes back late does no harm.
"""

import hashlib
import json
import uuid
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import zarr
from pydantic import BaseModel, ValidationError
from zarr.core.buffer.cpu import Buffer
from zarr.core.sync import sync

from boxplace.arrays import Floats
from boxplace.errors import BoxplaceError
from boxplace.files import digest, refuse_occupied, staged
from boxplace.store.shard import SHARD_ARRAYS, SHARD_TABLES, ShardData, ShardSummary
from boxplace.store.tables import column_names, from_arrays, to_arrays

_CHUNK_ROWS = 1 << 17  # A frame's patches can be read without the rest.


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


class _Manifest(BaseModel):
    attempt: str
    checksums: dict[str, str]
    summary: ShardSummary


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._root = zarr.open_group(path, mode="r", zarr_format=3)
            self.provenance = Provenance.model_validate(self._root.attrs["boxplace"])
        except ValidationError as error:
            raise BoxplaceError(
                f"{path}: not a store that this release can read ({error.errors()[0]['loc'][0]})"
            ) from None
        except OSError, ValueError, KeyError:
            raise BoxplaceError(f"{path}: {'not a boxplace store' if path.exists() else 'no such store'}") from None

    @classmethod
    def open_for(cls, path: Path, provenance: Provenance, plan: pd.DataFrame) -> Store:
        """Creates the store, or opens it to resume if the same run made it."""
        if not (path / "zarr.json").exists():
            refuse_occupied(path, "store")
            with staged(path.resolve()) as draft:
                root = zarr.create_group(draft, attributes={"boxplace": provenance.model_dump(mode="json")})
                _write_arrays(root, to_arrays("plan", plan), column_names("plan"))
                root.create_group("attempts")
                for variant in {key.split("/")[0] for key in provenance.shards}:
                    root.create_group(f"shards/{variant}")
        store = cls(path)
        old, new = (
            {**p.settings, **p.model_dump(exclude={"dataroot", "settings", "checker"})}
            for p in (store.provenance, provenance)
        )
        if differing := [name for name in new if old.get(name) != new[name]]:
            name = differing[0]
            change = f" ({old.get(name)}, not {new[name]})" if name in provenance.settings else ""
            raise BoxplaceError(f"{path}: was made with another {name.replace('_', ' ')}{change}; name a new store")
        if store.provenance.dataroot != provenance.dataroot:  # The same data has moved.
            store._writable().attrs["boxplace"] = provenance.model_dump(mode="json")
        return cls(path)

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(key.split("/")[0] for key in self.provenance.shards))

    def plan(self) -> pd.DataFrame:
        return from_arrays("plan", {name: self._array(name) for name in column_names("plan")})

    def has(self, key: str) -> bool:
        return f"shards/{key}" in self._root

    def commit(self, key: str, data: ShardData) -> None:
        arrays = {name: getattr(data, name) for name in SHARD_ARRAYS}
        columns = {name: list(names) for name, (_, names) in SHARD_ARRAYS.items()}
        for table in SHARD_TABLES:
            arrays |= to_arrays(table, getattr(data, table))
            columns |= column_names(table)
        root, attempt = self._writable(), f"attempts/{uuid.uuid4().hex}"
        _write_arrays(root.create_group(attempt), arrays, columns)
        manifest = _Manifest(
            attempt=attempt, checksums={n: _checksum(a) for n, a in arrays.items()}, summary=data.summary
        )
        group = {"zarr_format": 3, "node_type": "group", "attributes": manifest.model_dump(mode="json")}
        sync(root.store.set_if_not_exists(f"shards/{key}/zarr.json", Buffer.from_bytes(json.dumps(group).encode())))

    def summary(self, key: str) -> ShardSummary:
        return self._manifest(key).summary

    def table(self, key: str, table: str) -> pd.DataFrame:
        manifest = self._manifest(key)
        return from_arrays(table, {name: self._checked(manifest, name) for name in column_names(table)})

    def read(self, key: str, lazily: bool = False) -> ShardData:
        """Lazily, the large arrays are read piece by piece as they are used, and not against their checksums."""
        manifest, tables = self._manifest(key), {table: self.table(key, table) for table in SHARD_TABLES}
        arrays: dict[str, Any] = {
            name: self._root[f"{manifest.attempt}/{name}"] if lazily else self._checked(manifest, name)
            for name in SHARD_ARRAYS
        }
        return ShardData(**tables, **arrays, summary=manifest.summary)

    def record_verdict(self, failures: list[str]) -> None:
        verdict = {"content": self.content_digest(), "failures": failures}
        self._writable().require_group("gate").attrs.update(verdict)

    def verdict(self) -> list[str] | None:
        """The gate's failures; None if it has not seen the store as it is now."""
        content = self.content_digest()
        verdict: dict[str, Any] = self._root["gate"].attrs.asdict() if "gate" in self._root else {}
        return list(verdict["failures"]) if verdict.get("content") == content else None

    def content_digest(self) -> str:
        return digest([self._manifest(key).checksums for key in self.provenance.shards])

    def _writable(self) -> zarr.Group:
        return zarr.open_group(self.path, mode="r+", zarr_format=3)

    def _manifest(self, key: str) -> _Manifest:
        try:
            return _Manifest.model_validate(self._root[f"shards/{key}"].attrs.asdict())
        except KeyError:
            raise BoxplaceError(
                f"{self.path}: unfinished (shard {key} is missing); run the same augment again"
            ) from None
        except ValueError:
            raise BoxplaceError(
                f"{self.path / 'shards' / key}: damaged; delete it and run the same augment again"
            ) from None

    def _array(self, name: str) -> Floats:
        try:
            values = np.asarray(zarr.open_array(self._root.store, path=name, mode="r")[...])
        except (OSError, ValueError, RuntimeError) as error:
            raise BoxplaceError(f"{self.path / name}: damaged ({error})") from None
        return values

    def _checked(self, manifest: _Manifest, name: str) -> Floats:
        values = self._array(f"{manifest.attempt}/{name}")
        if _checksum(values) != manifest.checksums[name]:
            raise BoxplaceError(
                f"{self.path / manifest.attempt / name}: damaged (its content does not match its checksum)"
            )
        return values


def _write_arrays(group: zarr.Group, arrays: dict[str, Floats], columns: dict[str, list[str]]) -> None:
    for name, values in arrays.items():
        chunks = (min(max(len(values), 1), _CHUNK_ROWS), values.shape[1])
        dtype = str if values.dtype == object else values.dtype
        attributes: dict[str, Any] = {"columns": columns[name]}
        array = group.create_array(name, shape=values.shape, dtype=dtype, chunks=chunks, attributes=attributes)
        # Zarr writes text in memory order, which scrambles the column-major arrays that pandas gives.
        array[...] = np.ascontiguousarray(values)


def _checksum(values: Floats) -> str:
    is_text = values.dtype.kind in "OT"  # With numpy 2, Zarr reads text as a type of its own.
    content = json.dumps(values.tolist()).encode() if is_text else values.tobytes()
    return hashlib.sha256(content).hexdigest()
