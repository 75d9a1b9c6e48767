"""What goes between the flow and a worker, which may each have a cache and an installation of their own."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

import boxplace
from boxplace.drafts import draft_of, remove, shared
from boxplace.errors import BoxplaceError, explained
from boxplace.files import cache

_PIECE_BYTES = 1 << 25
# Calls a function on one of the two machines.
type Machine = Callable[..., Any]


def _roots() -> dict[str, Path]:
    return {"cache": cache(), "package": Path(boxplace.__file__).parent.resolve()}


@dataclass(frozen=True)
class Parcel:
    """An object whose paths into the cache and the package lead into those of whoever opens it.

    It also keeps Prefect and Dask from searching each slot of a shard for futures.
    """

    content: bytes
    items: tuple[str, ...]  # Of the cache: what the object refers to.

    @classmethod
    def of(cls, thing: object) -> Parcel:
        roots, items, file = _roots(), set[str](), io.BytesIO()

        class Packer(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, part: object) -> tuple[str, ...] | None:
                for name, root in roots.items() if isinstance(part, Path) else ():
                    if (path := Path(str(part))).is_relative_to(root):
                        within = path.relative_to(root).parts
                        items.update(["/".join(within[:2])] * (name == "cache" and path.exists()))
                        return name, *within
                return None

        Packer(file).dump(thing)
        return cls(file.getvalue(), tuple(sorted(items)))

    def open(self) -> Any:
        class Opener(pickle.Unpickler):
            def persistent_load(self, names: tuple[str, ...]) -> Path:
                return roots[names[0]].joinpath(*names[1:])

        roots = _roots()
        return Opener(io.BytesIO(self.content)).load()

    def deliver(self, sender: Machine, receiver: Machine) -> None:
        """Copies the items that the receiver's cache lacks."""
        for item in receiver(_lacking, self.items) if self.items else ():
            draft = draft_of(Path(item))
            for name, offset in sender(_pieces, item):
                receiver(_append, draft, name, sender(_read, Path(item, name), offset))
            receiver(_keep, draft, item)


def here(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _lacking(items: tuple[str, ...]) -> list[str]:
    folder = cache()
    return [item for item in items if not (folder / item).exists()]


def _pieces(item: str) -> list[tuple[Path, int]]:
    top = cache() / item
    files = (path for path in [top, *top.rglob("[!.]*")] if path.is_file())
    return [(p.relative_to(top), offset) for p in files for offset in range(0, p.stat().st_size or 1, _PIECE_BYTES)]


def _read(file: Path, offset: int) -> bytes:
    with (cache() / file).open("rb") as source:
        source.seek(offset)
        return source.read(_PIECE_BYTES)


def _append(draft: Path, name: Path, piece: bytes) -> None:
    try:
        with explained(cache()):
            (path := cache() / draft / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as target:
                target.write(piece)
    except BoxplaceError:
        remove([cache() / draft])
        raise


def _keep(draft: Path, item: str) -> None:
    with shared(cache() / item) as whole:
        (cache() / draft).rename(whole)
