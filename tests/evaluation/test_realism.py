import numpy as np

from boxplace.evaluation.realism import measure_realism, probe_auc


def test_the_probe_finds_a_mark_but_gains_nothing_from_knowing_the_vehicles():
    rng, vehicles = np.random.default_rng(0), np.arange(400) // 5
    features = rng.normal(size=(80, 100))[vehicles] + rng.normal(0, 0.1, (400, 100))
    assert probe_auc(features[:200], features[200:], list(map(str, vehicles))) < 0.65
    assert probe_auc(features[:200], features[200:] + 0.6, list(map(str, vehicles))) > 0.95


def test_the_benchmark_judges_new_pasted_and_real_vehicles(real, augment, tmp_path):
    store = augment(real.dataroot, tmp_path / "store", model=None, edits=20, scenes=["scene-0523"], max_per_frame=8)
    results = measure_realism(store.path, 20)
    assert results["new"]["vehicles"] == results["plain paste"]["vehicles"] == 20
    assert 15 <= results["real"]["vehicles"] <= 20  # A new vehicle may have no real one like it.
    assert results["new"]["found"] >= 0.8 and results["real"]["found"] >= 0.6
