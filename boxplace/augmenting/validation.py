"""Puts a whole store through the gate."""

from pathlib import Path

from boxplace.errors import BoxplaceError
from boxplace.store.store import Store
from boxplace.store.tables import boxes_of


def validate_store(path: Path) -> int:
    """Reads every array against its checksum, runs the suite and records the verdict. Gives the number of edits."""
    store = Store(path)
    from boxplace.checks.gate import failures, measure  # Great Expectations is slow to import.

    shards = map(store.read, store.provenance.shards)
    store.record_verdict(failures(measure(s.annotations, boxes_of(s.annotations), s.edits, s.patches) for s in shards))
    require_passed(store)
    return sum(len(store.table(key, "edits")) for key in store.provenance.shards)


def require_passed(store: Store) -> None:
    verdict = store.verdict()
    if verdict is None:
        raise BoxplaceError(f"{store.path}: has not been validated; run `boxplace validate {store.path}`")
    if verdict:
        raise BoxplaceError(f"{store.path}: failed validation, so it cannot be exported: {'; '.join(verdict)}")
