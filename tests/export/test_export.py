import json
import shutil

import numpy as np
import pytest
from nuscenes import NuScenes
from PIL import Image

from boxplace.augmenting.validation import validate_store
from boxplace.errors import BoxplaceError
from boxplace.export.nuscenes import export_nuscenes
from boxplace.files import digest_files


def files_of(folder):
    return {path.relative_to(folder): digest_files([path]) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def out(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "out"
    assert export_nuscenes(store.path, folder) == 40
    return folder


def test_the_devkit_loads_it_and_the_side_table_marks_the_new_boxes(town, out):
    source, export = (NuScenes("v1.0-town", str(root), verbose=False) for root in (town.dataroot, out))
    new = {row["token"] for row in export.sample_annotation} - {row["token"] for row in source.sample_annotation}
    assert new == {row["token"] for row in json.loads((out / "v1.0-town" / "boxplace_edits.json").read_text())}
    assert {export.get("sample_annotation", token)["num_lidar_pts"] for token in new} == {0}
    assert len(new) == len(export.instance) - len(source.instance) == 40


def test_the_outside_checker_holds(town, out, check_export):
    check_export(town.dataroot, out, 40)


def test_edited_pictures_keep_their_jpeg_tables_and_the_others_their_bytes(town, store, out):
    edited = {file for key in store.provenance.shards for file in store.table(key, "patches")["file"]}
    before, after = files_of(town.dataroot / "samples"), files_of(out / "samples")
    assert {f"samples/{name}" for name in before if before[name] != after[name]} == edited
    for file in edited:
        old, new = Image.open(town.dataroot / file), Image.open(out / file)
        assert new.quantization == old.quantization and not (out / file).is_symlink()
        assert np.median(np.abs(np.asarray(new, int) - old)) == 0


def test_the_source_is_untouched_and_what_holds_old_labels_stays_behind(town_copy, augment, tmp_path):
    for name in ("nuscenes_infos_train.pkl", "nuscenes_gt_database/0.bin", "can_bus/pose.json", "v1.0-town/gt.pkl"):
        (town_copy / name).parent.mkdir(exist_ok=True)
        (town_copy / name).write_text("{}")
    before = files_of(town_copy)
    validate_store(augment(town_copy, tmp_path / "store", edits=3).path)
    export_nuscenes(tmp_path / "store", tmp_path / "out", copy=True)
    assert files_of(town_copy) == before
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"samples", "maps", "can_bus", "v1.0-town"}
    assert not any(path.is_symlink() or path.suffix == ".pkl" for path in (tmp_path / "out").rglob("*"))


def test_another_version_comes_along_only_if_it_shares_no_edited_picture(town, store, town_copy, tmp_path):
    shutil.copytree(town_copy / "v1.0-town", town_copy / "v1.0-mini")
    (town_copy / "v1.0-test").mkdir()
    (town_copy / "v1.0-test" / "sample_data.json").write_text("[]")
    shutil.rmtree(town_copy / "maps" / "expansion")
    (town_copy / "maps" / "expansion").symlink_to(town.dataroot / "maps" / "expansion")
    export_nuscenes(store.path, tmp_path / "out", dataroot=town_copy)
    assert {path.name for path in (tmp_path / "out").glob("v1*")} == {"v1.0-town", "v1.0-test"}
    assert (tmp_path / "out" / "maps" / "expansion" / "boxplace-town.json").is_file()


def test_a_taken_destination_or_a_changed_source_is_refused_and_leaves_nothing(
    town, store, out, town_copy, tmp_path, edit_table
):
    with pytest.raises(BoxplaceError, match="already exists"):
        export_nuscenes(store.path, out)
    with pytest.raises(BoxplaceError, match="inside the source"):
        export_nuscenes(store.path, town.dataroot / "out")
    (town_copy / store.table("default/2", "patches")["file"][0]).write_text("another picture")
    with pytest.raises(BoxplaceError, match="has changed since it was edited"):
        export_nuscenes(store.path, tmp_path / "out", dataroot=town_copy)
    edit_table(town_copy, "scene", lambda rows: rows[0].update(name="renamed"))
    with pytest.raises(BoxplaceError, match="tables or maps have changed"):
        export_nuscenes(store.path, tmp_path / "out", dataroot=town_copy)
    assert list(tmp_path.iterdir()) == [town_copy]
