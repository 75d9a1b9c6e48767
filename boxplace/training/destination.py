"""The folder that training writes. For a model at a URL it is a working copy, sent there at each checkpoint."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from boxplace.destinations import refuse_inside, refuse_occupied
from boxplace.drafts import DRAFT, claimed, remove, sweep
from boxplace.files import cache, digest
from boxplace.locations import Location, reaching
from boxplace.models.card import CHECKPOINT_FILE
from boxplace.models.remote import download, listing, upload


def check_model_destination(model: Location, source: Location, stages: Sequence[str] = ("",)) -> None:
    """`stages` are the subfolders that may hold a checkpoint."""
    if isinstance(source, Path):
        refuse_inside(model, source)
    with reaching(model):
        resumes = any((model / posixpath.join(stage, CHECKPOINT_FILE)).exists() for stage in stages)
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
