import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from boxplace.bank.cutting import cut_donors
from boxplace.benchmarking.cases import as_task, real_cases
from boxplace.benchmarking.detectors import judge_by_results, write_tables
from boxplace.benchmarking.judge import TOWN_JUDGE, load_judge
from boxplace.benchmarking.painting import Painter, Painters, paintings
from boxplace.benchmarking.placement import benchmark_generator
from boxplace.benchmarking.settings import GeneratorSettings
from boxplace.benchmarking.sights import prepare_sights, read_sights
from boxplace.benchmarking.usefulness import is_held_out, withheld
from boxplace.errors import BoxplaceError
from boxplace.geometry.poses import Pose
from boxplace.preparing.crops import Crops, prepare_crops
from boxplace.preparing.scene_cache import prepare_here, read_rows


def views_of(dataset):
    return read_sights(prepare_here(prepare_sights, dataset, dataset.catalogue.scenes[:1], "views"))


@pytest.fixture(scope="module")
def benchmarked(town, tmp_path_factory):
    out = tmp_path_factory.mktemp("benchmark")
    settings = GeneratorSettings(dataroot=town.dataroot, generator="render", cases=8, seeds=2, tasks="flip,place")
    outcome = benchmark_generator(settings, dataroot=out / "dataroot")
    write_tables(town, outcome.rows, out)
    return outcome, out


def test_the_shipped_judge_reads_a_town_that_it_never_saw_and_notices_a_wrong_label(town):
    views, judge = views_of(town).query("meets_paper"), load_judge(TOWN_JUDGE)
    errors = judge.errors(list(views["sight"]))
    turned = judge.errors([replace(sight, heading_rad=sight.heading_rad + math.pi) for sight in views["sight"]])
    assert len(views) > 15 and errors["heading_error_rad"].median() < 0.05 and turned["heading_error_rad"].median() > 3
    assert views["range_m"].between(4, 40).all()


def test_exact_meshes_have_no_flips_and_real_pictures_are_judged_too(benchmarked):
    lines = {(line.task, line.stage): line for line in benchmarked[0].lines}
    assert list(lines) == [("real", ""), *((task, s) for task in ("flip", "place") for s in ("before", "after"))]
    for task in ("flip", "place"):
        assert lines[task, "before"].judged == 16 and lines[task, "before"].figures["flips"].mean == 0
        assert lines[task, "before"].figures["maoe_rad"].mean < 0.15 and lines[task, "before"].figures["fid"].mean > 0
    assert 0.5 < lines["flip", "before"].figures["similarity"].mean < 1
    assert set(benchmarked[0].sheets) == {"replace-and-flip", "place"}


def test_a_transplant_never_replaces_a_vehicle_with_itself(town):
    views = views_of(town).query("meets_paper")
    cases = [as_task(case, "replace") for case in real_cases(town, views.head(8))]
    painter, donors = Painters(town, town.catalogue.scenes, 3, prepare_here)(generator="transplant"), []

    class Watched(Painter):
        def verify(self, painted, request):
            donors.append((painted.edit.look.instance, painted.edit.slot.target))

    assert len(list(paintings(town, [Watched(**vars(painter) | {"tolerance_deg": 45})], cases, 1))) == 8
    assert donors and all(donor != target for donor, target in donors)


def test_a_users_detector_can_be_the_judge(benchmarked, devkit, tmp_path):
    out = benchmarked[1]
    cases, tables = pd.read_json(out / "cases.json", dtype=False), devkit(out / "dataroot")
    assert {sample["token"] for sample in tables.sample} == set(cases["sample"]) and not tables.sample_annotation
    assert all(len(sample["data"]) == 7 for sample in tables.sample)
    assert all((out / "dataroot" / row["filename"]).is_file() for row in tables.sample_data)

    # It misreads one real vehicle, sees every flipped one as it stood, and puts each 0.5 m off.
    misread, results = cases.query("task == 'real'")["case"].iloc[0], {}
    for row in cases.itertuples():
        name, x_m, y_m, z_m, yaw_rad = row.labels[0]
        turn_rad = math.pi * (row.task == "flip") + 0.2 * (row.case == misread)
        box = {"translation": [x_m + 0.5, y_m, z_m], "rotation": Pose.from_yaw(yaw_rad + turn_rad, [0] * 3).wxyz}
        named = {"sample_token": row.sample, "detection_name": name, "detection_score": 0.9, "size": [2, 4, 2]}
        results[row.sample] = [box | named]
    (tmp_path / "results.json").write_text(json.dumps({"meta": {}, "results": results}))
    lines, note = judge_by_results(out, tmp_path / "results.json")
    found = {line.task: line for line in lines if line.stage != "after"}
    assert found["flip"].judged == 14 and found["flip"].figures["flips"].mean == 1 and "reads 7 within" in note
    assert found["place"].figures["maoe_rad"].mean < 1e-6 and found["place"].figures["mate_m"].mean == pytest.approx(
        0.5
    )
    with pytest.raises(BoxplaceError, match="has no cases"):
        judge_by_results(tmp_path, tmp_path / "results.json")


def test_held_out_headings_reach_neither_the_heading_model_nor_a_generator(town):
    scene, views = town.catalogue.scenes[0], views_of(town)
    side_on = set(views.loc[is_held_out(views["heading_rad"].to_numpy()), "token"])
    dataset = withheld(town, [scene])
    assert dataset.catalogue.donors_for(dataset.catalogue.scenes[:1]) == [scene]

    def used(source):
        donors = read_rows([cut_donors(source, scene, lambda _: None).path])["name"].to_pylist()
        return [
            set(views_of(source)["token"]),
            set(Crops([prepare_crops(source, scene).path]).token),
            {n[:32] for n in donors},
        ]

    assert all(tokens & side_on for tokens in used(town))
    assert all(tokens and not tokens & side_on for tokens in used(dataset))
    assert not np.any(is_held_out(views_of(dataset)["heading_rad"].to_numpy()))
