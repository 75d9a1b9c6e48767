import shutil
import warnings
from dataclasses import replace

import pytest
import zarr

from boxplace.augmenting.validation import validate_store
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.store.store import Store

KEY = "default/1"


@pytest.fixture
def copy(store, tmp_path):
    return Store(shutil.copytree(store.path, tmp_path / "store"))


def test_plain_zarr_reads_it(store):
    with warnings.catch_warnings(action="error"):
        root = zarr.open_group(store.path, mode="r")
        assert len(dict(root.members(max_depth=None))) > 20
    table = root[root[f"shards/{KEY}"].attrs["attempt"]]["edits_text"]
    first = dict(zip(table.attrs["columns"], table[0], strict=True))
    assert first["variant"] == "default" and first["edit_id"] in set(store.plan()["edit_id"]) and first["track"] == ""


def test_a_missing_shard_is_made_again_the_same_and_the_rest_is_kept(town, store, copy, augment):
    shutil.rmtree(copy.path / "shards" / KEY)
    with pytest.raises(BoxplaceError, match="unfinished"):
        validate_store(copy.path)
    augment(town.dataroot, copy.path, edits=40, headings="uniform")
    assert copy.read(KEY).annotations.equals(store.read(KEY).annotations)
    assert (copy.read(KEY).pixels == store.read(KEY).pixels).all()
    assert len(list((copy.path / "attempts").glob("*/pixels"))) == 4


def test_other_settings_on_the_same_store_are_refused(town, copy, augment):
    with pytest.raises(BoxplaceError, match=r"another seed \(0, not 1\)"):
        augment(town.dataroot, copy.path, edits=40, headings="uniform", seed=1)


def test_a_late_commit_changes_nothing(copy):
    before = copy.table(KEY, "edits")
    copy.commit(KEY, copy.read("default/0"))
    assert copy.table(KEY, "edits").equals(before)


@pytest.mark.parametrize("damage", [lambda chunk: chunk.unlink(), lambda chunk: chunk.write_bytes(b"x" * 50)])
def test_a_lost_or_damaged_chunk_is_found(copy, damage):
    damage(next(copy.path.glob("attempts/*/pixels/c/0/0")))
    with pytest.raises(BoxplaceError, match="pixels: damaged"):
        validate_store(copy.path)


@pytest.mark.parametrize(
    ("column", "value", "named"),
    [
        ("length_m", 90.0, "length_m"),
        ("length_m", 29.0, "overlap_m2"),
        ("qx", 0.3, "tilt"),
        ("visibility", 0, "visibility"),
        ("lidar_points", 0, "uncounted_returns"),
        ("world_z_m", 3.0, "stray_returns"),
        ("attribute", "", "attribute"),
        ("token", "a" * 32, "token_uses"),
        ("edit_id", "another", "visible_px"),
    ],
)
def test_a_false_label_fails_the_gate_and_blocks_the_export(copy, tmp_path, column, value, named):
    shard = copy.read(KEY)
    annotations = shard.annotations.copy()
    annotations.loc[annotations["edit_id"] != "", column] = value
    shutil.rmtree(copy.path / "shards" / KEY)
    copy.commit(KEY, replace(shard, annotations=annotations))
    with pytest.raises(BoxplaceError, match="has not been validated"):
        export(copy.path, tmp_path / "out")
    with pytest.raises(BoxplaceError, match=f"failed validation.*{named} fails"):
        validate_store(copy.path)
    with pytest.raises(BoxplaceError, match="failed validation"):
        export(copy.path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
