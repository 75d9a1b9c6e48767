"""The folder that training writes. For a model at a URL it is a working copy, sent there at each checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boxplace.destinations import refuse_inside, refuse_occupied
from boxplace.drafts import DRAFT, claimed, remove, sweep
from boxplace.files import cache, digest
from boxplace.locations import Location, reaching
from boxplace.models.card import CHECKPOINT_FILE
from boxplace.models.remote import download, listing, upload


def check_model_destination(model: Location, dataroot: Path) -> None:
    refuse_inside(model, dataroot)
    with reaching(model):
        resumes = (model / CHECKPOINT_FILE).exists()
    if not resumes:
        refuse_occupied(model, "model")


def working_folder(model: Location) -> Path:
    return model if isinstance(model, Path) else cache() / "training" / digest(str(model)) / model.name


@contextmanager
def training_at(model: Location) -> Iterator[Path]:
    """One run at a time, and from what the URL holds, whatever this machine had."""
    folder = working_folder(model)
    with claimed(model, (folder if folder is model else folder.parent) / f"{DRAFT}lock"):
        if isinstance(model, Path):
            sweep(folder)
            yield folder
            return
        remove([folder])
        try:
            download(model, listing(model), folder)
            yield folder
        finally:
            remove([folder])


def publish(model: Location, subfolder: str) -> None:
    if not isinstance(model, Path):
        upload(working_folder(model) / subfolder, model / subfolder if subfolder else model)
