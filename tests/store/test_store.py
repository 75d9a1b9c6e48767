import shutil
import warnings
from dataclasses import replace

import pytest
import zarr

from boxplace.augmenting.job import open_store, plan_job
from boxplace.augmenting.shard import augment_shard
from boxplace.augmenting.validation import validate_store
from boxplace.datasets.opening import open_dataset
from boxplace.errors import BoxplaceError
from boxplace.export.exporting import export
from boxplace.export.torch_dataset import EditedFrames
from boxplace.settings import AugmentSettings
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
@pytest.mark.parametrize("array", ["pixels", "edits_text", "plan_numbers"])
def test_a_lost_or_damaged_chunk_is_found(copy, damage, array):
    damage(next(copy.path.glob(f"attempts/*/{array}/c/0/0")))
    with pytest.raises(BoxplaceError, match=f"{array}: damaged.*run the same augment again"):
        validate_store(copy.path)


def test_the_torch_dataset_never_takes_a_lost_chunk_for_black(copy):
    for chunk in copy.path.glob("attempts/*/pixels/c/0/0"):
        chunk.unlink()
    with pytest.raises(BoxplaceError, match="pixels: damaged"):
        EditedFrames(copy.path)[0]


def test_what_a_power_cut_emptied_is_made_again(town, store, copy, augment):
    (copy.path / "shards" / KEY / "zarr.json").write_text("")
    next(copy.path.glob("attempts/*/plan_text/c/0/0")).write_text("")
    mended = augment(town.dataroot, copy.path, edits=40, headings="uniform")
    assert mended.content_digest() == store.content_digest() and mended.plan().equals(store.plan())
    mended.prune()
    assert len(list(copy.path.glob("attempts/*/"))) == 4 and validate_store(copy.path) == 40


@pytest.mark.parametrize("is_edited", [True, False])
def test_a_changed_picture_is_noticed_at_resume_and_at_export(town_copy, augment, tmp_path, is_edited):
    values = {"generator": "render", "edits": 1, "scenes": "town-7-0000"}
    made = augment(town_copy, tmp_path / "store", **values)
    validate_store(made.path)
    edited = town_copy / made.table("default/0", "patches")["file"][0]
    source = open_dataset(town_copy)
    pictures = (p.path for frame in source.frames(source.catalogue.scenes[0]) for p in frame.pictures)
    with (edited if is_edited else next(path for path in pictures if path.parent != edited.parent)).open("ab") as file:
        file.write(b"x")
    for use in (lambda: augment(town_copy, made.path, **values), lambda: export(made.path, tmp_path / "out")):
        with pytest.raises(BoxplaceError, match=r"changed since .*store was made"):
            use()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["store", "town"]


def test_sweeps_that_were_downloaded_after_the_run_stop_the_export(swept, augment, tmp_path):
    source = shutil.copytree(swept.dataroot, tmp_path / "source", ignore=shutil.ignore_patterns("sweeps"))
    validate_store(augment(source, tmp_path / "store", generator="render", edits=1).path)
    (source / "sweeps").symlink_to(swept.dataroot / "sweeps")
    with pytest.raises(BoxplaceError, match="has come, gone or changed"):
        export(tmp_path / "store", tmp_path / "out")


def test_a_late_worker_does_not_write_into_another_runs_store(town, copy):
    shard = copy.read(KEY)
    shutil.rmtree(copy.path)
    open_store(*plan_job(AugmentSettings(dataroot=town.dataroot, store=copy.path, generator="render", edits=3)))
    with pytest.raises(BoxplaceError, match="replaced by another run"):
        copy.commit(KEY, shard)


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


def test_a_worker_that_sees_other_files_than_the_flow_stores_nothing(town, tmp_path):
    job, shards = plan_job(
        AugmentSettings(dataroot=town.dataroot, store=tmp_path / "store", generator="render", edits=1)
    )
    made = open_store(job, shards)
    with pytest.raises(BoxplaceError, match="sees other files"):
        augment_shard(job, shards[0], expected_digest="the flow's")
    assert not made.has(shards[0].key)
