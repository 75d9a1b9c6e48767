"""Model folders at a URL. They are read and trained as copies on this machine."""

from collections.abc import Iterable
from pathlib import Path

from upath import UPath

from boxplace.drafts import DRAFT, shared
from boxplace.errors import BoxplaceError, renamed
from boxplace.files import cache, digest
from boxplace.locations import Location, reaching
from boxplace.models.card import CARD_FILE, CHECKPOINT_FILE, model_files, read_any_card
from boxplace.progress import log


def local_copy(place: Location) -> Path:
    """Without its checkpoints. It is fetched again only if a file there has changed."""
    if isinstance(place, Path):
        return place
    stamps = _stamps(place)
    if CARD_FILE not in stamps:
        raise BoxplaceError(f"{place}: not a boxplace model (no {CARD_FILE})")
    if not (folder := cache() / "models" / digest(str(place), stamps)).exists():
        log.info(f"Fetching {place}")
        with shared(folder) as draft:
            download(place, stamps, draft)
            if _stamps(place) != stamps:
                raise BoxplaceError(f"{place}: changed while it was read; is it being trained?")
            with renamed(draft, place):
                model_files(draft)
    return folder


def listing(place: UPath) -> list[str]:
    with reaching(place):
        names = (name.removeprefix(f"{place.path}/") for name in place.fs.find(place.path))
        return [name for name in names if DRAFT not in name and not name.endswith("/")]


def download(place: UPath, names: Iterable[str], folder: Path) -> None:
    for name in names:
        if not (target := folder / name).resolve().is_relative_to(folder.resolve()):
            raise BoxplaceError(f"{place}: holds '{name}', which leads out of it")
        target.parent.mkdir(parents=True, exist_ok=True)
        with reaching(place / name):
            place.fs.get_file((place / name).path, str(target))


def upload(folder: Path, place: UPath) -> None:
    """As on a disk: the checkpoint appears whole, and the card goes first and returns last."""
    card, *parts = read_any_card(folder).files()
    with reaching(place):
        place.mkdir(parents=True, exist_ok=True)
        place.fs.put_file(str(folder / CHECKPOINT_FILE), (draft := place / f"{DRAFT}{CHECKPOINT_FILE}").path)
        place.fs.mv(draft.path, (place / CHECKPOINT_FILE).path)
        (place / card).unlink(missing_ok=True)
        for name in [*parts, card]:
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            place.fs.put_file(str(folder / name), (place / name).path)


def _stamps(place: UPath) -> dict[str, str]:
    names = [name for name in listing(place) if not name.endswith(CHECKPOINT_FILE)]
    with reaching(place):
        return {name: str(place.fs.ukey((place / name).path)) for name in names}
