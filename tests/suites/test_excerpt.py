from boxplace.export.excerpt import write_excerpt


def test_an_excerpt_keeps_tokens_and_sweeps_and_closes_its_links(swept, devkit, tmp_path):
    (entry,) = swept.catalogue.scenes
    write_excerpt(swept, tokens := entry.samples[1:4], tmp_path)
    nusc = devkit(tmp_path)
    (scene,) = nusc.scene
    assert tuple(sample["token"] for sample in nusc.sample) == tokens and scene["name"] == entry.name
    assert (scene["first_sample_token"], scene["last_sample_token"], scene["nbr_samples"]) == (*tokens[::2], 3)
    for table in ("sample", "sample_data", "sample_annotation"):
        for way, back in (("prev", "next"), ("next", "prev")):
            assert all(nusc.get(table, row[way])[back] == row["token"] for row in getattr(nusc, table) if row[way])
    assert sum(instance["nbr_annotations"] for instance in nusc.instance) == len(nusc.sample_annotation)
    assert not any(nusc.get("sample_annotation", row["first_annotation_token"])["prev"] for row in nusc.instance)
    assert all((tmp_path / row["filename"]).is_file() for row in nusc.sample_data)
    assert all(row["is_key_frame"] for row in nusc.sample_data if not (row["prev"] and row["next"]))
    assert {row["sample_token"] for row in nusc.sample_data if not row["is_key_frame"]} == set(tokens[1:])
