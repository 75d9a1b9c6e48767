import numpy as np
import pandas as pd
import pytest
from scipy import linalg

from boxplace.benchmarking.figures import frechet_distance, lines_of
from boxplace.benchmarking.history import SPEED, regressions


@pytest.mark.parametrize("width", [5, 60])
def test_the_frechet_distance_is_the_textbooks_also_with_fewer_rows_than_features(width):
    rng = np.random.default_rng(width)
    a, b = rng.normal(size=(40, width)), rng.normal(0.3, 2, (50, width))
    first, second = np.cov(a.T), np.cov(b.T)
    roots = np.sqrt(linalg.eigvals(first @ second).real.clip(0))
    wanted = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second) - 2 * roots.sum()
    assert frechet_distance(a, b) == pytest.approx(wanted, rel=1e-5)
    assert frechet_distance(a, a) == pytest.approx(0, abs=1e-9)


def test_figures_are_means_over_classes_with_an_interval_over_seeds():
    rows = [
        {"seed": seed, "vehicle_class": name, "heading_error_rad": error + 0.1 * seed, "reason": reason}
        for seed in range(3)
        for name, error, reason in [
            *[("car", 0, "")] * 3,
            ("bus", 2, "it faces backwards"),
            ("bus", np.nan, "declined"),
        ]
    ]
    before, after = lines_of(pd.DataFrame(rows).assign(painter="p", task="flip", centre_error_m=1.0))
    assert (before.asked, before.judged, after.judged) == (15, 12, 9)
    assert f"{before.figures['maoe_rad']:.3f}" == "1.100 ± 0.248"
    assert (before.figures["flips"].mean, after.figures["flips"].mean) == (0.5, 0)


def test_only_a_fall_beyond_noise_counts():
    rng = np.random.default_rng(0)
    history = [
        {"flip/before/maoe_rad": 0.1, "flip/before/maoe_rad_error": 0.01, SPEED: rng.normal(10, 0.5)} for _ in range(10)
    ]

    def behind(**changes):
        return [text.split()[0] for text in regressions(history[0] | changes, history)]

    assert behind(**{"flip/before/maoe_rad": 0.13, SPEED: 8}) == behind(**{"flip/before/maoe_rad": 0, SPEED: 30}) == []
    assert behind(**{"flip/before/maoe_rad": 0.16, SPEED: 6}) == ["flip/before/maoe_rad", SPEED]
    assert "could not be measured" in next(regressions({SPEED: 10}, history))
    assert not list(regressions(history[0], []))
    assert list(regressions({SPEED: 5}, [{SPEED: 10}] * 9 + [{SPEED: 25}]))
