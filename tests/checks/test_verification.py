import shutil

import numpy as np
import pytest

from boxplace.augmenting import shard as shard_module
from boxplace.augmenting.job import plan_job
from boxplace.errors import BoxplaceError
from boxplace.evaluation.occlusion import measure_occlusion
from boxplace.evaluation.verification import GOOD, measure_verification
from boxplace.generators.transplant import Transplant
from boxplace.report.outcome import Outcome
from boxplace.settings import AugmentSettings
from boxplace.town.layout import layout_of


def test_faults_are_rejected_and_good_edits_kept(town, tmp_path):
    values = {"edits": 100, "max_per_frame": 12, "headings": "uniform"}
    shares = measure_verification(AugmentSettings(dataroot=town.dataroot, store=tmp_path / "store", **values))
    assert shares[GOOD][0] >= 90 and shares[GOOD][1] <= 0.1
    for fault in ("turned round", "shifted 1 m across the line of sight", "nothing painted"):
        assert shares[fault][1] >= 0.98, fault


def test_a_painting_that_spoils_its_surroundings_is_rejected(town, augment, tmp_path, monkeypatch):
    class Smudging(Transplant):
        def paint(self, requests):
            layers = super().paint(requests)
            for layer in layers:
                layer.alpha[:, :], layer.colour[layer.alpha < 0.4] = np.maximum(layer.alpha, 0.3), 255
            return layers

    honest = shard_module.load_generator
    monkeypatch.setattr(
        shard_module, "load_generator", lambda job, daylight: Smudging(honest(job, daylight).bank, daylight)
    )
    outcome = Outcome.of_store(augment(town.dataroot, tmp_path / "store", edits=1))
    assert outcome.edits.empty and outcome.reasons["the picture around it is spoilt"] >= 5


def test_only_plain_render_goes_without_the_checker_and_its_error_is_on_record(town, store, tmp_path):
    job, _ = plan_job(AugmentSettings(dataroot=town.dataroot, store=tmp_path / "store", generator="render", edits=1))
    assert job.checker is None
    assert store.provenance.checker["vehicles"] > 30 and store.provenance.checker["heading_error"] < 0.05


def test_too_few_vehicles_to_train_the_checker_are_refused(town_copy, augment, edit_table, tmp_path):
    edit_table(town_copy, "sample_annotation", lambda rows: [row.update(visibility_token="1") for row in rows[20:]])
    with pytest.raises(BoxplaceError, match="checking a painted one's heading takes 10"):
        augment(town_copy, tmp_path / "store", generator="diffusion", edits=1)


def test_posts_and_walls_in_front_keep_their_pixels_by_lidar_and_the_segmenter(town, town_copy, augment, tmp_path):
    shutil.rmtree(town_copy / "instance_masks")
    posts_m = np.array(
        [mesh.triangles_m.mean((0, 1)) for mesh in layout_of(7).structures if mesh.size_m[:2].max() < 0.3]
    )
    rows = ["sample,category,x_m,y_m,yaw_deg"]
    for frame in (frame for scene in town.catalogue.scenes for frame in town.frames(scene)):
        near_m = [xy_m for xy_m in frame.world_from_ego.inverse().apply(posts_m)[:, :2] if 7 < np.hypot(*xy_m) < 24]
        rows += [
            f"{frame.token},car,{far * x_m},{far * y_m},{np.degrees(np.arctan2(y_m, x_m)) + 90}"
            for x_m, y_m in near_m
            for far in (1.25, 1.5, 1.9)
        ]
    (tmp_path / "plan.csv").write_text("\n".join(rows))
    counts = measure_occlusion(
        augment(town_copy, tmp_path / "store", generator="render", plan=tmp_path / "plan.csv").path
    )
    assert counts["pixels"] >= 300 and counts["painted_over"] < 0.01 * counts["pixels"]
