import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

from boxplace.augmenting import shard as shard_module
from boxplace.edits.types import Declined, Layer
from boxplace.errors import BoxplaceError
from boxplace.geometry.windows import Window
from boxplace.models.card import TOWN_MODEL
from boxplace.preparing.masks import PictureMasks
from boxplace.report.outcome import Outcome
from boxplace.store.tables import boxes_of


class FlatColour:
    """A generator of the simplest kind, which takes any number of views."""

    batch = 3

    def __init__(self, min_views=1, opacity=1.0):
        self.min_views, self.opacity = min_views, opacity

    def cast(self, edit, placed, refit):
        if len(edit.views) < self.min_views:
            raise Declined("too few cameras")
        return edit

    def follow(self, edit, neighbours):
        return edit

    def paint(self, requests):
        layers = []
        for request in requests:
            window = Window.around(request.view.outline)
            alpha = window.fill(request.view.outline) * 1.0
            colour = self.opacity * colour_of(request.edit.slot.edit_id) + (1 - self.opacity) * window.cut(
                request.picture
            )
            layers.append(Layer(window, colour, alpha, 0 * alpha))
        return layers


@pytest.fixture
def paint_with(monkeypatch):
    """Flat boxes are no vehicles, so they go in as render's, whose poses are not checked."""

    def use(generator):
        monkeypatch.setattr(shard_module, "load_generator", lambda *_: generator)
        return {"generator": "render"}

    return use


def colour_of(edit_id):
    return np.array([255, int(edit_id[-3:]), 255])


def edited_pictures(store, dataset):
    for key in store.provenance.shards:
        shard = store.read(key)
        frames = {frame.token: frame for frame in dataset.frames(dataset.catalogue.scenes[int(key.split("/")[1])])}
        for (sample, channel), rows in shard.patches.groupby(["sample", "channel"]):
            picture = frames[sample].picture(channel)
            boxes = boxes_of(shard.annotations.set_index("edit_id").loc[rows["edit_id"]])
            yield (
                frames[sample],
                picture,
                shard.edited(picture.file, picture.read()),
                dict(zip(rows["edit_id"], boxes, strict=True)),
            )


def test_the_model_declines_two_cameras_and_changes_only_its_boxes_behind_what_is_nearer(town, augment, tmp_path):
    store, hidden_px = augment(town.dataroot, tmp_path / "store", generator="diffusion", edits=16), 0
    outcome = Outcome.of_store(store)
    assert len(outcome.edits) == 16 and set(outcome.edits["cameras"]) == {1}
    assert any("two cameras" in reason for reason in outcome.reasons)
    for frame, picture, after, boxes in edited_pictures(store, town):
        masks, whole = PictureMasks(frame, picture), picture.camera.window
        allowed = np.zeros(after.shape[:2], bool)
        for view in map(masks.sightlines.view, boxes.values()):
            hull, hidden = whole.fill(view.outline.buffer(1.5)), masks.in_front(view, whole)
            allowed |= hull & ~hidden
            hidden_px += (hull & hidden).sum()
        changed = (after != picture.read()).any(2)
        assert changed.any() and not (changed & ~allowed).any()
    assert hidden_px > 500


def test_a_frame_takes_no_more_than_its_share(town, augment, tmp_path, paint_with):
    store = augment(town.dataroot, tmp_path / "store", edits=20, max_per_frame=2, **paint_with(FlatColour()))
    assert Outcome.of_store(store).edits.groupby("sample").size().max() == 2


def test_new_vehicles_hide_each_other_by_depth_and_lower_the_visibility_of_others(town, augment, tmp_path, paint_with):
    store, contested_px = (
        augment(town.dataroot, tmp_path / "store", edits=80, max_per_frame=12, **paint_with(FlatColour())),
        0,
    )
    for _, picture, after, boxes in edited_pictures(store, town):
        camera = picture.camera
        depths = np.array(
            [box.entry(camera.position_m, camera.rays(camera.window.pixels()[::3, ::3])) for box in boxes.values()]
        )
        painted = after[::3, ::3]
        contested = (np.isfinite(depths).sum(0) > 1) & (painted[..., 0] == 255) & (painted[..., 2] == 255)
        nearest = np.array([colour_of(name)[1] for name in boxes])[depths.argmin(0)]
        edges = shapely.union_all([camera.outline(box).boundary for box in boxes.values()]).buffer(1.5)
        contested &= ~shapely.contains_xy(edges, *np.moveaxis(camera.window.pixels()[::3, ::3], -1, 0))
        assert (np.abs(painted[..., 1] - nearest) <= 2)[contested].all()  # Soft edges mix in a level or two.
        contested_px += contested.sum()
    assert contested_px > 200 and Outcome.of_store(store).edits["visible_share"].min() >= 0.4
    before = {a.token: a.visibility for s in town.catalogue.scenes for f in town.frames(s) for a in f.annotations}
    rows = pd.concat(store.table(key, "annotations") for key in store.provenance.shards)
    change = (rows["visibility"] - rows["token"].map(before)).dropna()
    assert change.max() == 0 and change.min() < 0


def test_no_real_object_is_buried_behind_new_vehicles(town, store):
    compared = 0
    for frame, picture, after, _ in edited_pictures(store, town):
        masks, changed = PictureMasks(frame, picture), (after != picture.read()).any(2)
        for number, annotation in enumerate(frame.annotations):
            mask, hull = masks.mask(number, picture.camera.window), picture.camera.hull(annotation.box)
            near = picture.camera.depth_m(annotation.box.centre_m) < 40
            if (
                annotation.visibility == 4
                and near
                and changed[mask].any()
                and masks.sightlines.outlines[number].area > 0.99 * hull.area
            ):
                assert changed[mask].mean() < 0.97
                compared += 1
    assert compared >= 3


def test_an_edit_is_dropped_where_the_mask_of_an_object_in_front_is_missing(town_copy, augment, tmp_path, paint_with):
    for path in (town_copy / "instance_masks").rglob("*.png"):
        Image.new("L", (640, 360)).save(path)
    reasons = Outcome.of_store(augment(town_copy, tmp_path / "store", edits=30, **paint_with(FlatColour()))).reasons
    assert reasons["the mask of an object in front misses its lidar points"] >= 3


def test_the_shared_code_paints_an_edit_into_every_camera_that_sees_it(town, augment, tmp_path, paint_with):
    store = augment(town.dataroot, tmp_path / "store", edits=6, **paint_with(FlatColour(min_views=2)))
    patches = pd.concat(store.table(key, "patches") for key in store.provenance.shards)
    assert list(patches.groupby("edit_id")["channel"].nunique()) == [2] * 6


def test_an_edit_that_shows_nothing_is_kept_out_with_its_reason(town, augment, tmp_path, paint_with):
    outcome = Outcome.of_store(augment(town.dataroot, tmp_path / "store", edits=2, **paint_with(FlatColour(opacity=0))))
    assert outcome.counts()["edits"] == 0 and outcome.counts()["shortfall"] == 2
    assert "hardly differs" in outcome.problems(None)[0]


def test_redraws_stay_in_their_quota(town, augment, tmp_path):
    quotas = [{"share": 2, "category": "car", "heading_deg": [80, 100], "range_m": [20, 30]}, {"category": "truck"}]
    outcome = Outcome.of_store(augment(town.dataroot, tmp_path / "store", edits=9, quotas=quotas, generator="render"))
    cars = outcome.edits[outcome.edits["vehicle_class"] == "car"]
    assert len(cars) == 6 and len(outcome.edits) == 9 and sum(outcome.reasons.values()) > 9
    assert (
        cars["yaw_deg"].between(80, 100).all()
        and np.hypot(cars["x_m"], cars["y_m"]).between(20 - 1e-6, 30 + 1e-6).all()
    )


def test_a_users_rows_are_made_exactly_or_reported_by_line(town, store, augment, tmp_path):
    good = Outcome.of_store(store).edits.query("vehicle_class == 'car' and visible_share == 1").iloc[0]
    size = f"{good.length_m},{good.width_m},{good.height_m}"
    rows = [
        "sample,category,x_m,y_m,yaw_deg,length_m,width_m,height_m,variant,edit_id,track",
        f"{good['sample']},car,{good.x_m},{good.y_m},{good.yaw_deg},{size},a,mine,t1",
        f"{good['sample']},car,1,0,0,,,,a,on-the-ego,",
        f"{good['sample']},car,{good.x_m},{good.y_m},{good.yaw_deg + 180},{size},b,mine,",
    ]
    (tmp_path / "plan.csv").write_text("\n".join(rows))
    outcome = Outcome.of_store(
        augment(town.dataroot, tmp_path / "store", plan=tmp_path / "plan.csv", generator="render")
    )
    assert outcome.edits[["variant", "edit_id", "track"]].to_numpy().tolist() == [
        ["a", "mine", "t1"],
        ["b", "mine", ""],
    ]
    assert outcome.edits.iloc[0][["x_m", "y_m", "yaw_deg"]].tolist() == pytest.approx(
        [good.x_m, good.y_m, good.yaw_deg]
    )
    assert outcome.problems("plan.csv") == ["plan.csv, line 3: not made: meets another box or the ego vehicle"]


def test_bad_frames_are_skipped_and_counted(town, town_copy, augment, tmp_path):
    frames = town.frames(town.catalogue.scenes[0])
    picture, sweep = town_copy / frames[0].pictures[2].file, town_copy / frames[1].sweep.path.relative_to(town.dataroot)
    picture.write_text("not a picture")
    sweep.write_bytes(sweep.read_bytes()[:2000])
    outcome = Outcome.of_store(augment(town_copy, tmp_path / "store", edits=9, generator="render"))
    assert outcome.counts()["edits"] == 9 and not {frames[0].token, frames[1].token} & set(outcome.edits["sample"])
    assert [cause.split(": ")[0] for cause in outcome.bad_frames] == [str(picture), str(sweep)]


def test_a_frame_with_no_free_road_is_named(town_copy, augment, tmp_path):
    shutil.rmtree(town_copy / "maps" / "expansion")
    Image.new("L", (4000, 4000)).save(town_copy / "maps" / "town.png")
    outcome = Outcome.of_store(augment(town_copy, tmp_path / "store", edits=3, generator="render"))
    assert (
        len(outcome.bad_frames) == 12 and "pcd.bin" in outcome.bad_frames[0] and "no free road" in outcome.bad_frames[0]
    )


def test_what_must_not_be_done_is_refused_before_any_work(town, augment, tmp_path):
    leaky = shutil.copytree(TOWN_MODEL, tmp_path / "leaky")
    card = json.loads((leaky / "model.json").read_text())
    (leaky / "model.json").write_text(json.dumps(card | {"held_out_scenes": ["scene-0523"]}))
    (tmp_path / "link").symlink_to(town.dataroot)
    for store, values, message in (
        (tmp_path / "store", {"model": leaky}, "may not edit training scenes"),
        (tmp_path / "store", {"classes": ["trailer"]}, "cannot make a trailer"),
        (tmp_path / "store", {"generator": "diffusion", "tracks": True}, "cannot keep one look along a track"),
        (tmp_path / "store", {"edits": 97}, "cannot hold 97 edits"),
        (tmp_path / "link" / "store", {}, "inside the source"),
    ):
        with pytest.raises(BoxplaceError, match=message):
            augment(town.dataroot, store, **{"edits": 2} | values)
        assert not store.exists()
