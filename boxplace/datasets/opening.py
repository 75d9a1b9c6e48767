"""Opens a dataroot, and indexes it the first time."""

from pathlib import Path
from types import ModuleType

from boxplace.datasets.index import Dataset
from boxplace.datasets.kitti import indexer as kitti
from boxplace.datasets.nuscenes import indexer as nuscenes
from boxplace.datasets.nuscenes.tables import find_tables
from boxplace.destinations import refuse_inside
from boxplace.drafts import shared
from boxplace.files import cache, home
from boxplace.progress import log

INDEX_FORMAT = 5


def locate(dataroot: Path, version: str | None = None) -> tuple[Path, ModuleType]:
    """The folder of tables or of KITTI's files, and the indexer for it."""
    if folder := kitti.find_folder(dataroot):
        return folder, kitti
    return find_tables(dataroot, version), nuscenes


def open_dataset(dataroot: Path, version: str | None = None) -> Dataset:
    tables, indexer = locate(dataroot, version)
    refuse_inside(home(), dataroot)
    index = cache() / f"index-{INDEX_FORMAT}" / indexer.fingerprint(dataroot, tables)
    if not index.exists():
        log.info(f"Indexing {tables}")
        with shared(index) as draft:
            indexer.write_index(dataroot, tables, draft)
    dataset = Dataset(dataroot.resolve(), index).as_on_disk()
    if channels := dataset.catalogue.unread_channels:
        log.warning(f"{tables / 'sensor.json'}: no camera, lidar or radar, so left unedited: {', '.join(channels)}")
    return dataset
