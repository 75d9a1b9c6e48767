"""Sets of arrays that are either whole or absent.

A worker writes its arrays under `attempts/<id>`, then creates their manifest only if there is none. Readers follow
manifests, so a worker that comes back late does no harm.
"""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from boxplace.arrays import Floats
from boxplace.destinations import refuse_occupied
from boxplace.errors import BoxplaceError
from boxplace.locations import reaching
from boxplace.store.nodes import DamagedError, Nodes


class Manifest(BaseModel):
    attempt: str
    checksums: dict[str, str]


class Bundles[M: Manifest]:
    def __init__(self, nodes: Nodes, kind: type[M], command: str) -> None:
        self._nodes, self._kind, self._command = nodes, kind, command

    def has(self, node: str) -> bool:
        with reaching(self._nodes.place):
            return (self._nodes.place / node / "zarr.json").exists()

    def publish(self, node: str, arrays: dict[str, Floats], columns: dict[str, list[str]], **facts: Any) -> None:
        nodes, attempt = self._nodes, f"attempts/{uuid.uuid4().hex}"
        try:
            checksums = {n: nodes.write(f"{attempt}/{n}", values, columns[n]) for n, values in arrays.items()}
        except BoxplaceError:
            with suppress(BoxplaceError):
                nodes.delete(attempt)  # The disk may be full.
            raise
        nodes.put_group(node, self._kind(attempt=attempt, checksums=checksums, **facts).model_dump(mode="json"))
        if (winner := nodes.attributes(node)) is None:
            raise BoxplaceError(f"{nodes.place / node}: cannot be written; is a file in its place?")
        if winner.get("attempt") != attempt:
            nodes.delete(attempt)

    def manifest(self, node: str) -> M:
        if (attributes := self._nodes.attributes(node)) is None:
            raise DamagedError(
                f"{self._nodes.place}: unfinished ({node} is missing); run the same {self._command} again"
            )
        try:
            return self._kind.model_validate(attributes)
        except ValidationError:
            raise DamagedError(f"{self._nodes.place / node}: damaged (it is no manifest)") from None

    def array(self, manifest: M, name: str) -> Floats:
        return self._nodes.read(f"{manifest.attempt}/{name}", manifest.checksums.get(name, ""))

    def damage(self, node: str) -> str | None:
        """Reads all of it, and says what is wrong."""
        try:
            manifest = self.manifest(node)
            for name in manifest.checksums:
                self.array(manifest, name)
        except DamagedError as error:
            return str(error)
        return None

    def prune(self, all_nodes: Iterable[str]) -> None:
        """Deletes what killed workers left. Every bundle must be there: then no attempt can still win."""
        attempts = {f"attempts/{name}" for name in self._nodes.children("attempts")}
        for attempt in attempts - {self.manifest(node).attempt for node in all_nodes}:
            self._nodes.delete(attempt)


def found(nodes: Nodes, root: dict[str, Any]) -> None:
    """Creates a store in an empty place. One that is there is left for the caller to compare."""
    try:
        refuse_occupied(nodes.place, "store")
    except BoxplaceError:
        if nodes.attributes("") is None:
            raise
    else:
        nodes.put_group("", root)


def first_difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    return next((name for name in new | old if old.get(name) != new.get(name)), None)


def read_root[R: BaseModel](nodes: Nodes, key: str, kind: type[R], what: str) -> R:
    try:
        return kind.model_validate((nodes.attributes("") or {})[key])
    except ValidationError as error:
        where = "".join(map(str, error.errors()[0]["loc"][:1]))
        raise BoxplaceError(f"{nodes.place}: not a store that this release can read ({where})") from None
    except KeyError:
        with reaching(nodes.place):
            cause = f"not a {what}" if nodes.place.exists() else "no such store"
        raise BoxplaceError(f"{nodes.place}: {cause}") from None
