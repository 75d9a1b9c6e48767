"""Where a store or a model lies: in a folder, or at an fsspec URL."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from boxplace.errors import BoxplaceError, OutageError, explained

if TYPE_CHECKING:
    from upath import UPath

    Location = Path | UPath
else:
    Location = Any  # The command line's help need not wait for fsspec.


def located(name: str | Location) -> Location:
    if not isinstance(name, str):
        return name
    if "://" not in name:
        return Path(name).expanduser()
    if re.search(r"://[^/:]*:.*@|\?", name):
        # Without the URL, which logs and MLflow would keep.
        raise BoxplaceError("a URL may hold no password or query; give credentials through the environment")
    if "::" in name.partition("://")[0]:
        raise BoxplaceError(f"{name}: chained URLs are not taken, since a cache would hide other workers' writes")
    if (parts := urlsplit(name)).scheme in ("file", "local"):
        return Path(unquote(parts.netloc + parts.path))
    from upath import UPath

    with reaching(name):
        place = UPath(name.rstrip("/"), use_listings_cache=False)  # Other processes write there too.
        place.fs  # noqa: B018 (finds out now whether its package is installed)
    return place


def absolute(place: Location) -> Location:
    return place.resolve() if isinstance(place, Path) else place


@contextmanager
def reaching(place: str | Location) -> Iterator[None]:
    """For a block that does nothing but read or write there. Each remote file system has errors of its own."""
    if isinstance(place, Path):
        with explained(place):
            yield
        return
    try:
        yield
    except BoxplaceError:
        raise
    except Exception as error:
        raise OutageError(f"{place}: {'not found' if isinstance(error, FileNotFoundError) else error}") from None
