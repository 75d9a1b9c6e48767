import numpy as np

from boxplace.evaluation.realism import probe_auc


def test_the_probe_finds_a_mark_but_gains_nothing_from_knowing_the_vehicles():
    rng, vehicles = np.random.default_rng(0), np.arange(400) // 5
    features = rng.normal(size=(80, 100))[vehicles] + rng.normal(0, 0.1, (400, 100))
    assert probe_auc(features[:200], features[200:], list(map(str, vehicles))) < 0.65
    assert probe_auc(features[:200], features[200:] + 0.6, list(map(str, vehicles))) > 0.95
