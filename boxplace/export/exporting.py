"""Exports one variant of a store, in any format from either kind of source."""

from pathlib import Path
from typing import Literal

from boxplace.destinations import refuse_inside, refuse_occupied
from boxplace.drafts import resumed
from boxplace.errors import BoxplaceError
from boxplace.export.coco import write_coco
from boxplace.export.kitti import convert_to_kitti, update_kitti
from boxplace.export.nuscenes import next_steps, update_nuscenes
from boxplace.export.nuscenes_from_kitti import convert_to_nuscenes
from boxplace.export.source import Edited
from boxplace.export.stacks import export_stacks
from boxplace.files import digest
from boxplace.locations import Location
from boxplace.progress import log
from boxplace.store.stacks import StackStore, holds_stacks
from boxplace.store.store import Store


def check_destination(destination: Path, dataroot: Path) -> None:
    refuse_inside(destination, dataroot)
    refuse_occupied(destination, "export")
    if destination.resolve().is_mount():
        raise BoxplaceError(f"{destination}: is a mount point, which cannot appear whole; name a new folder in it")


def export_variants(store: Store, destination: Path) -> None:
    """Several go into a folder each, and appear together."""
    if len(store.variants) == 1:
        export(store.path, destination)
        return
    with resumed(destination.resolve(), store.content_digest()) as draft:
        for variant in (variant for variant in store.variants if not (draft / variant).exists()):
            edited = Edited(store.path, variant)
            _write(edited, draft / variant, edited.source.catalogue.format)
    log.info(f"Exported {len(store.variants):,} variants to {destination}, each in a folder of its own.")


def export(
    store: str | Location,
    destination: Path,
    format: Literal["nuscenes", "kitti", "coco"] | None = None,
    variant: str | None = None,
    copy: bool = False,
    dataroot: Path | None = None,
    edited_only: bool = False,
    boxes_only: bool = False,
) -> int:
    """Gives the number of new annotations. The format is by default the source's."""
    if holds_stacks(store):
        if format not in (None, "coco") or any((variant, dataroot, edited_only, boxes_only)):
            raise BoxplaceError(f"{store}: a store of layers is exported whole, and as coco")
        log.info(f"Exported {(count := export_stacks(StackStore(store), destination)):,} objects to {destination}.")
        return count
    edited = Edited(store, variant, dataroot)
    own, version = edited.source.catalogue.format, edited.source.catalogue.version
    format = format or own
    if edited_only and format == own:
        raise BoxplaceError(f"{store}: an export in the source's own format is whole; leave out --edited-only")
    if boxes_only and format != "coco":
        raise BoxplaceError(f"{store}: --boxes-only is for the format coco")
    _write(edited, destination, format, copy, edited_only, boxes_only)
    count = sum(int((edited.store.table(key, "annotations")["edit_id"] != "").sum()) for key in edited.keys.values())
    links = (
        "" if copy or (format, own) == ("kitti", "nuscenes") else " Unedited sensor files are links into the source."
    )
    log.info(f"Exported {count:,} new annotations to {destination}.{links}")
    if format == own and (advice := next_steps(destination, version)):
        log.info(advice)
    return count


def _write(
    edited: Edited,
    destination: Path,
    format: str,
    copy: bool = False,
    edited_only: bool = False,
    boxes_only: bool = False,
) -> None:
    own, flags = edited.source.catalogue.format, (copy, edited_only, boxes_only)
    check_destination(destination, edited.source.dataroot)
    key = digest(edited.store.content_digest(), str(edited.source.dataroot), list(edited.keys.values()), format, flags)
    with resumed(destination.resolve(), key) as draft:
        check_destination(destination, edited.source.dataroot)  # Another export may just have ended.
        if format == "coco":
            write_coco(edited, draft, copy, edited_only, boxes_only)
        elif format == own:
            (update_kitti if own == "kitti" else update_nuscenes)(edited, draft, copy)
        elif format == "kitti":
            convert_to_kitti(edited, draft, edited_only)
        else:
            convert_to_nuscenes(edited, draft, copy, edited_only)
        edited.check_source(next(iter(edited.keys)))  # A source that was unmounted meanwhile would just look partial.
