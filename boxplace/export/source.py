"""Finds a store's source again, and makes sure that it is still what the run read."""

from pathlib import Path

from boxplace.datasets.index import Dataset
from boxplace.datasets.opening import open_dataset
from boxplace.errors import BoxplaceError
from boxplace.store.store import Store


def source_of(store: Store, dataroot: Path | None = None) -> Dataset:
    provenance = store.provenance
    if dataroot is None and not provenance.dataroot.is_dir():
        raise BoxplaceError(
            f"{store.path}: its source {provenance.dataroot} is gone; say where it is now with --dataroot"
        )
    dataset = open_dataset(dataroot or provenance.dataroot, provenance.version)
    if dataset.fingerprint != provenance.source_fingerprint:
        raise BoxplaceError(f"{dataset.dataroot}: its tables or maps have changed since {store.path} was made")
    return dataset


def variant_shards(store: Store, variant: str | None) -> list[str]:
    variants = store.variants
    if variant is None and len(variants) > 1:
        raise BoxplaceError(f"{store.path}: holds several variants ({', '.join(variants)}); choose one with --variant")
    if variant is not None and variant not in variants:
        raise BoxplaceError(f"{store.path}: has no variant '{variant}', only {', '.join(variants)}")
    return [key for key in store.provenance.shards if key.startswith(f"{variant or variants[0]}/")]
