"""Where boxplace will not write."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from boxplace.drafts import DRAFT, staged
from boxplace.errors import BoxplaceError
from boxplace.locations import Location, reaching

if TYPE_CHECKING:
    from PIL import Image

_MARK, _HEAD_BYTES = "Made by boxplace", 256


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


def refuse_foreign(path: Path, mark: str, kind: str, advice: str = " with --out", within_bytes: int = 0) -> None:
    """A file is replaced only if it has our mark: at its start, or within so many bytes of that."""
    if path.exists():
        with path.open("rb") as file:
            if mark.encode() not in file.read(within_bytes or len(mark)):
                raise BoxplaceError(f"{path}: already exists, and is no {kind}; name another place{advice}")


def new_picture(path: Path, dataroot: Path) -> Callable[[Image.Image], None]:
    """Checks the name before the work, and gives what saves the picture. It replaces only one of ours."""
    from PIL import PngImagePlugin

    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise BoxplaceError(f"{path}: name a .png or .jpg file")
    refuse_inside(path, dataroot)
    refuse_foreign(path, _MARK, "picture of boxplace's", "", _HEAD_BYTES)

    def save(picture: Image.Image) -> None:
        (notes := PngImagePlugin.PngInfo()).add_text("Comment", _MARK)
        with staged(path) as draft:
            picture.save(draft, comment=_MARK, pnginfo=notes)

    return save
