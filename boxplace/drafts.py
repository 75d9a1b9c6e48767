"""Files and folders that appear whole or not at all, whatever ends the process or its machine."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from boxplace.errors import BoxplaceError, OutageError, explained, renamed
from boxplace.progress import log

DRAFT = ".partial-"
_ANY_DRAFT = f"{DRAFT}{8 * '[0-9a-f]'}-"
_CLAIM_WAIT_S = 10  # A killed process's helpers hold its claim for a few seconds more.


def draft_of(final: Path, key: str = "") -> Path:
    return final.with_name(f"{DRAFT}{(key or uuid.uuid4().hex)[:8]}-{final.name}")


@contextmanager
def staged(final: Path) -> Iterator[Path]:
    """Yields a free name for a file or folder, which takes the final name if the block ends well."""
    draft = draft_of(final)
    try:
        with _writing(final, draft):
            yield draft
            for path in [draft, *draft.rglob("*")]:
                if path.is_file(follow_symlinks=False):
                    flush(path)
            draft.replace(final)
    finally:
        remove([draft])


@contextmanager
def shared(final: Path) -> Iterator[Path]:
    """As `staged`, for a folder that another process may be making too, with the same content."""
    try:
        with staged(final) as draft:
            yield draft
    except BoxplaceError:
        if not final.exists():
            raise


@contextmanager
def resumed(final: Path, key: str) -> Iterator[Path]:
    """A folder, to be filled with `staged` files. What a stopped run with the same key had written is still in it."""
    draft = draft_of(final, key)
    with claimed(final, final.with_name(f"{DRAFT}lock-{final.name}")):
        remove(path for path in final.parent.glob(_ANY_DRAFT + glob.escape(final.name)) if path != draft)
        sweep(draft)
        try:
            with _writing(final, draft):
                draft.mkdir(exist_ok=True)
                yield draft
                draft.replace(final)
        except KeyboardInterrupt, OutageError:
            log.warning(f"Stopped. The same command goes on from what is in {draft}.")
            raise
        except Exception:
            remove([draft])
            raise


@contextmanager
def claimed(final: object, lock_file: Path) -> Iterator[None]:
    """Keeps other processes from writing `final`. The claim ends with this process."""
    from filelock import FileLock, Timeout  # The command line's help need not wait for it.

    lock = FileLock(lock_file, _CLAIM_WAIT_S)
    with explained(final):
        try:
            lock.acquire()
        except Timeout:
            raise BoxplaceError(f"{final}: another run is writing it") from None
    try:
        yield
    finally:
        remove([lock_file])
        lock.release()


def flush(path: Path) -> None:
    """Or a machine that loses power could keep the name without the content."""
    with path.open("rb") as file:
        os.fsync(file)


def sweep(folder: Path) -> None:
    """Removes the files that a killed process was writing in a folder that this one has claimed."""
    remove([path for path in folder.rglob(f"{_ANY_DRAFT}*") if not path.is_dir()])


def remove(paths: Iterable[Path]) -> None:
    """As far as it can: this tidies up after failures, which it must not hide."""
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()


@contextmanager
def _writing(final: Path, draft: Path) -> Iterator[None]:
    """A failure to read some other file keeps that one's name."""
    with explained(final):
        final.parent.mkdir(parents=True, exist_ok=True)
    try:
        with renamed(draft, final):
            yield
    except OSError as error:
        is_read = error.filename and not error.filename2 and DRAFT not in str(error.filename)
        with explained(None if is_read else final):
            raise
