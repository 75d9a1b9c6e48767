"""Exports one variant of a store, in any format from either kind of source."""

from pathlib import Path
from typing import Literal

from boxplace.errors import BoxplaceError
from boxplace.export.coco import write_coco
from boxplace.export.kitti import convert_to_kitti, update_kitti
from boxplace.export.nuscenes import next_steps, update_nuscenes
from boxplace.export.nuscenes_from_kitti import convert_to_nuscenes
from boxplace.export.source import Edited
from boxplace.files import refuse_inside, refuse_occupied, staged
from boxplace.progress import log


def check_destination(destination: Path, dataroot: Path) -> None:
    refuse_inside(destination, dataroot)
    refuse_occupied(destination, "export")


def export(
    store: Path,
    destination: Path,
    format: Literal["nuscenes", "kitti", "coco"] | None = None,
    variant: str | None = None,
    copy: bool = False,
    dataroot: Path | None = None,
    edited_only: bool = False,
    boxes_only: bool = False,
) -> int:
    """Gives the number of new annotations. The format is by default the source's."""
    edited = Edited(store, variant, dataroot)
    own, version = edited.source.catalogue.format, edited.source.catalogue.version
    format = format or own
    if edited_only and format == own:
        raise BoxplaceError(f"{store}: an export in the source's own format is whole; leave out --edited-only")
    if boxes_only and format != "coco":
        raise BoxplaceError(f"{store}: --boxes-only is for the format coco")
    check_destination(destination, edited.source.dataroot)
    with staged(destination.resolve()) as draft:
        draft.mkdir()
        if format == "coco":
            write_coco(edited, draft, copy, edited_only, boxes_only)
        elif format == own:
            (update_kitti if own == "kitti" else update_nuscenes)(edited, draft, copy)
        elif format == "kitti":
            convert_to_kitti(edited, draft, edited_only)
        else:
            convert_to_nuscenes(edited, draft, copy, edited_only)
    count = sum(int((edited.store.table(key, "annotations")["edit_id"] != "").sum()) for key in edited.keys.values())
    links = (
        "" if copy or (format, own) == ("kitti", "nuscenes") else " Unedited sensor files are links into the source."
    )
    log.info(f"Exported {count:,} new annotations to {destination}.{links}")
    if format == own and (advice := next_steps(destination, version)):
        log.info(advice)
    return count
