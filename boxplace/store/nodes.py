"""A store's arrays and attributes, on a disk or at a URL, with nothing that needs a rename or a lock."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer.cpu import Buffer
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore

from boxplace.arrays import Floats
from boxplace.drafts import flush, remove
from boxplace.errors import BoxplaceError
from boxplace.locations import Location, reaching

_CHUNK_ROWS = 1 << 17  # A frame's patches can be read without the rest.
# Otherwise a lost chunk would read as zeros.
_EVERY_CHUNK: Any = {"write_empty_chunks": True, "read_missing_chunks": False}


class DamagedError(BoxplaceError):
    """What was read is not what was written. A server that does not answer is no such case."""


class Nodes:
    def __init__(self, place: Location) -> None:
        self.place = place
        self._zarr = (
            LocalStore(place)
            if isinstance(place, Path)
            else FsspecStore.from_url(str(place), dict(place.storage_options))
        )

    def attributes(self, name: str) -> dict[str, Any] | None:
        """None where there is no such group."""
        with reaching(self.place):
            try:
                return dict(json.loads((self.place / name / "zarr.json").read_bytes())["attributes"])
            except FileNotFoundError, NotADirectoryError:
                return None
            except ValueError, KeyError, TypeError:
                raise DamagedError(f"{self.place / name}: damaged (its zarr.json cannot be read)") from None

    def put_group(self, name: str, attributes: dict[str, Any], replace: bool = False) -> None:
        """Unless it may replace, the first of several writers wins."""
        content = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()
        key = f"{name}/zarr.json".lstrip("/")
        with reaching(self.place):
            if replace or isinstance(self.place, Path):
                sync((self._zarr.set if replace else self._zarr.set_if_not_exists)(key, Buffer.from_bytes(content)))
                if not name and isinstance(self.place, Path):  # All else can be made again after a power cut.
                    flush(self.place / key)
                return
            try:  # Zarr would look first and then write. This is one conditional request.
                self.place.fs.pipe_file((self.place / key).path, content, mode="create")
            except OSError:  # s3fs has no error of its own for the failed condition.
                if self.attributes(name) is None:
                    raise

    def write(self, name: str, values: Floats, columns: list[str]) -> str:
        """Gives its checksum."""
        attributes: dict[str, Any] = {"columns": columns}
        with reaching(self.place):
            array = zarr.create_array(
                self._zarr,
                name=name,
                shape=values.shape,
                dtype=str if values.dtype == object else values.dtype,
                chunks=(min(max(len(values), 1), _CHUNK_ROWS), values.shape[1]),
                compressors=[ZstdCodec(), Crc32cCodec()],
                attributes=attributes,
                config=_EVERY_CHUNK,
            )
            # Zarr writes text in memory order, which scrambles the column-major arrays that pandas gives.
            array[...] = np.ascontiguousarray(values)
        return _checksum(values)

    def read(self, name: str, checksum: str) -> Floats:
        values = LazyArray(self, name)[:]
        if _checksum(values) != checksum:
            raise DamagedError(f"{self.place / name}: damaged (its content does not match its checksum)")
        return values

    def open(self, name: str) -> zarr.Array[Any]:
        return zarr.open_array(self._zarr, path=name, mode="r", zarr_format=3).with_config(_EVERY_CHUNK)

    def children(self, name: str) -> set[str]:
        with reaching(self.place):
            return {child.name for child in (self.place / name).iterdir()} - {"zarr.json"}

    def delete(self, name: str) -> None:
        """Another process may be deleting it too."""
        if isinstance(self.place, Path):
            return remove([self.place / name])
        with reaching(self.place), suppress(FileNotFoundError):
            return sync(self._zarr.delete_dir(name))


class LazyArray:
    """Reads the rows that are asked for. Each chunk has a checksum of its own."""

    def __init__(self, nodes: Nodes, name: str) -> None:
        self._nodes, self._name = nodes, name
        self._array: zarr.Array[Any] | None = None

    def __getitem__(self, rows: slice) -> Floats:
        with reaching(self._nodes.place):
            try:
                if self._array is None:
                    self._array = self._nodes.open(self._name)
                values: Floats = np.asarray(self._array[rows])
            except (FileNotFoundError, ValueError, RuntimeError, KeyError, TypeError) as error:
                cause = str(error).strip().split("\n")[0]
                raise DamagedError(f"{self._nodes.place / self._name}: damaged ({cause})") from None
        return values


def _checksum(values: Floats) -> str:
    is_text = values.dtype.kind in "OT"  # With numpy 2, Zarr reads text as a type of its own.
    content = json.dumps(values.tolist()).encode() if is_text else np.ascontiguousarray(values).data
    return hashlib.sha256(content).hexdigest()
