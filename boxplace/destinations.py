"""Where boxplace will not write."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boxplace.drafts import DRAFT, staged
from boxplace.errors import BoxplaceError
from boxplace.locations import Location, reaching


def refuse_inside(destination: Location, dataroot: Path) -> None:
    """The source's folders, down to a sensor's, may be links to other disks, which are the source too."""
    if not isinstance(destination, Path):
        return
    real = destination.resolve()
    tops = list(dataroot.iterdir())
    sensors = [path for top in tops if top.name in ("samples", "sweeps", "training") for path in top.glob("*/")]
    if any(real.is_relative_to(folder.resolve()) for folder in [dataroot, *tops, *sensors]):
        raise BoxplaceError(f"{destination}: lies inside the source {dataroot}, which is never written to")


def refuse_occupied(destination: Location, kind: str) -> None:
    """Drafts do not count, ours or Zarr's: a killed run leaves them."""
    with reaching(destination):
        names = (path.name for path in destination.iterdir()) if destination.is_dir() else ()
        if destination.is_file() or any(not name.startswith(DRAFT) and not _is_zarr_draft(name) for name in names):
            raise BoxplaceError(f"{destination}: already exists; name a new or empty folder for the {kind}")


def _is_zarr_draft(name: str) -> bool:
    return name.startswith("zarr.") and name.endswith(".partial")


def refuse_foreign(path: Path, start: str, kind: str) -> None:
    """A file is replaced only if it starts as ours do."""
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(start)) != start.encode():
                raise BoxplaceError(f"{path}: already exists, and is no {kind}; name another place with --out")


@contextmanager
def new_picture(path: Path, dataroot: Path) -> Iterator[Path]:
    """Checks the name before the work that makes the picture."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise BoxplaceError(f"{path}: name a .png or .jpg file")
    refuse_inside(path, dataroot)
    with staged(path) as draft:
        yield draft
