"""Failures that the user can mend. Their messages name the file and the cause, and need no traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class BoxplaceError(Exception):
    """Ends the run."""


class BadFrameError(BoxplaceError):
    """Spoils one frame, which is skipped and counted."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    if close := get_close_matches(word.lower(), names, n=1):
        return f"did you mean '{close[0]}'?"
    return f"choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}"


@contextmanager
def explained(place: object = None) -> Iterator[None]:
    """A file that cannot be read or written is the user's to mend too. `place` is what the block writes."""
    try:
        yield
    except OSError as error:
        if not (name := place or error.filename):
            raise
        raise BoxplaceError(f"{name}: {error.strerror or error}") from None
