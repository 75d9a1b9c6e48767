from boxplace.benchmarking.speed.made_up import write_made_up
from boxplace.benchmarking.speed.openings import cost_of
from boxplace.datasets.opening import open_dataset


def test_made_up_tables_have_trainvals_rows_for_each_scene_and_open_in_the_devkit_and_here(tmp_path, devkit):
    write_made_up(tmp_path / "made", 2 / 850)
    nusc, dataset = devkit(tmp_path / "made"), open_dataset(tmp_path / "made")
    counts = [425 * len(table) for table in (nusc.sample, nusc.sample_annotation, nusc.sample_data, nusc.ego_pose)]
    assert counts == [34_000, 1_193_400, 2_602_700, 2_602_700]
    scene = dataset.catalogue.scenes[1]
    for frame in dataset.frames(scene):
        sample = nusc.get("sample", frame.token)
        assert [annotation.token for annotation in frame.annotations] == sample["anns"] and len(sample["data"]) == 12
    assert dataset.road(scene).drivable.any()
    assert cost_of("ours", tmp_path / "made" / nusc.version, tmp_path / "home").peak_bytes > 10**7
    assert list((tmp_path / "home").glob(f"cache/index-*/{dataset.fingerprint}"))
