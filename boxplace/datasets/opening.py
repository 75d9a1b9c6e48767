"""Opens a dataroot, and indexes it the first time."""

from pathlib import Path

from boxplace.datasets.index import Dataset
from boxplace.datasets.nuscenes.indexer import source_files, write_index
from boxplace.datasets.nuscenes.tables import find_tables
from boxplace.files import digest, digest_files, home, refuse_inside, staged
from boxplace.progress import log

INDEX_FORMAT = 1


def open_dataset(dataroot: Path, version: str | None = None) -> Dataset:
    tables = find_tables(dataroot, version)
    refuse_inside(home(), dataroot)
    index = home() / f"index-{INDEX_FORMAT}" / digest(tables.name, digest_files(source_files(tables)))
    if not index.exists():
        log.info(f"Indexing {tables}")
        try:
            with staged(index) as draft:
                write_index(tables, draft)
        except OSError:
            if not index.exists():  # Otherwise another process has just made the same index.
                raise
    return Dataset(dataroot.resolve(), index)
