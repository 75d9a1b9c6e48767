from boxplace.evaluation.facing import judge_store
from boxplace.models.card import TOWN_MODEL, read_card


def test_the_shipped_model_paints_vehicles_that_face_their_labels_in_a_town_it_never_saw(town, augment, tmp_path):
    assert not set(read_card(TOWN_MODEL).scenes) & {scene.name for scene in town.catalogue.scenes}
    # Little is hidden: the judge cannot tell the heading from a roof alone.
    store = augment(
        town.dataroot,
        tmp_path / "store",
        generator="diffusion",
        edits=80,
        max_per_frame=10,
        headings="uniform",
        hidden_share=0,
        min_visible_share=0.7,
    )
    new, own, backwards = judge_store(store.path).values()
    assert own.judged > 30 and own.wrong_way <= 0.02 * own.judged and backwards.wrong_way >= 0.98 * backwards.judged
    assert new.judged >= 65 and new.wrong_way <= 0.02 * new.judged and new.recognised >= 0.9 * new.judged


def test_the_shipped_model_is_under_ten_megabytes():
    assert sum(path.stat().st_size for path in TOWN_MODEL.rglob("*")) < 10_000_000
