"""Failures that the user can mend. Their messages name the file and the cause, and need no traceback."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_OUTAGES = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN, errno.EMFILE, errno.ENOMEM)


class BoxplaceError(Exception):
    """Ends the run."""


class BadFrameError(BoxplaceError):
    """Spoils one frame, which is skipped and counted."""


class OutageError(BoxplaceError):
    """A mount, a server or a cluster is away. The same work may well succeed later."""


def raise_if_outage(error: Exception, place: object) -> None:
    """Such a failure says nothing about the file, which must not pass for a bad one."""
    if isinstance(error, OSError) and error.errno in _OUTAGES:
        raise OutageError(f"{place}: {error.strerror}") from None


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    if close := get_close_matches(word.lower(), names, n=1):
        return f"did you mean '{close[0]}'?"
    return f"choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}"


@contextmanager
def renamed(draft: object, known: object) -> Iterator[None]:
    """Messages name the place that the user knows, not its draft."""
    try:
        yield
    except BoxplaceError as error:
        error.args = (str(error).replace(str(draft), str(known)),)
        raise


@contextmanager
def explained(place: object = None) -> Iterator[None]:
    """A file that cannot be read or written is the user's to mend too. `place` is what the block writes."""
    try:
        yield
    except OSError as error:
        raise_if_outage(error, place or error.filename or "a file")
        if not (name := place or error.filename):
            raise
        raise BoxplaceError(f"{name}: {error.strerror or error}") from None
