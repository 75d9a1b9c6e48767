"""What is left to do in a store, and whether what is done can stay."""

from collections.abc import Sequence

from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.edits.types import Shard
from boxplace.errors import BoxplaceError
from boxplace.files import digest, digest_files
from boxplace.preparing.scene_cache import key_files_digest
from boxplace.progress import Progress, log
from boxplace.store.store import Store


def scene_digest(dataset: Dataset, scene: SceneEntry) -> str:
    """Key frames count by content. Sweeps are ten times as much, and count by name and size."""
    sweeps = (dataset.dataroot / file for file in dataset.batch("sweeps", scene)["file"].to_pylist())
    sizes = [(path.name, path.stat().st_size) for path in sweeps if path.is_file()]
    return digest(key_files_digest(dataset.frames(scene)), sizes)


def require_unchanged(store: Store, key: str, dataset: Dataset, scene: SceneEntry) -> None:
    """A sweep that has come since would lack the new vehicles, and a changed file would get the old one's patch."""
    remedy = f"since {store.path} was made; restore it, or make a new store"
    for table in (store.table(key, "patches"), store.table(key, "clouds")):
        for file, source_digest in table[["file", "source_digest"]].drop_duplicates().to_numpy():
            if not (path := dataset.dataroot / file).is_file() or digest_files([path]) != source_digest:
                raise BoxplaceError(f"{path}: is gone or has changed {remedy}")
    if scene_digest(dataset, scene) != store.summary(key).scene_digest:
        raise BoxplaceError(f"{dataset.dataroot}: a sensor file of {scene.name} has come, gone or changed {remedy}")


def pending_shards(store: Store, dataset: Dataset, shards: Sequence[Shard]) -> list[Shard]:
    """A damaged shard is discarded, to be made again. A machine that loses power can leave one."""
    done = {shard.key: shard for shard in shards if store.has(shard.key)}
    for key, shard in Progress("Checking what is done", len(done), "shards").over(list(done.items())):
        if damage := store.damage(key):
            log.warning(f"{damage}. Shard {key} is made again.")
            store.discard(key)
            del done[key]
        else:
            require_unchanged(store, key, dataset, dataset.catalogue.scenes[shard.scene_number])
    if done:
        log.info(f"Resuming: {len(done):,} of {len(shards):,} shards are done.")
    return [shard for shard in shards if shard.key not in done]
