"""How real the new vehicles are to a detector and to a linear probe, beside plain paste."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from boxplace.arrays import Floats
from boxplace.bank.cutting import donor_files
from boxplace.bank.matching import Bank
from boxplace.errors import BoxplaceError
from boxplace.evaluation.judges import Detector, Encoder
from boxplace.evaluation.specimens import NEW, PASTED, REAL, specimens
from boxplace.export.source import source_of
from boxplace.locations import Location
from boxplace.preparing.scene_cache import prepare_here
from boxplace.progress import Progress
from boxplace.store.store import Store

FOUND_SCORE = 0.5
FOLDS = 5
MIN_EDITS = 20


def measure_realism(path: str | Location, most: int) -> dict[str, dict[str, float]]:
    store = Store(path)
    dataset = source_of(store)
    count = min(most, sum(len(store.table(key, "edits")) for key in store.provenance.shards))
    if count < MIN_EDITS:
        raise BoxplaceError(f"{path}: {count} edits are too few to measure; it takes {MIN_EDITS}")
    scenes = [dataset.catalogue.scenes[int(key.split("/")[1])] for key in store.provenance.shards]
    bank = Bank(donor_files(dataset, scenes, store.provenance.settings["bank_scenes"], prepare_here))
    detector, encoder, progress = Detector(), Encoder(), Progress("Judging", 3 * count, "vehicles")
    scores: dict[str, list[float]] = defaultdict(list)
    features: dict[str, list[Floats]] = defaultdict(list)
    vehicles: dict[str, list[str]] = defaultdict(list)
    for picture, group in specimens(store, dataset, bank, most):
        if windows := [specimen.window for specimen in group]:
            scores[group[0].kind] += detector.scores(picture, windows)
            features[group[0].kind] += list(encoder.features(picture, windows))
            vehicles[group[0].kind] += [specimen.vehicle for specimen in group]
        progress.advance(len(group))
    results = {}
    for kind in (REAL, NEW, PASTED):
        found = [score for score in scores[kind] if score >= FOUND_SCORE]
        shares = {
            "found": len(found) / max(len(scores[kind]), 1),
            "mean_score_when_found": sum(found) / max(len(found), 1),
        }
        results[kind] = {"vehicles": len(scores[kind])} | shares
        if kind != REAL:
            results[kind]["probe_auc"] = probe_auc(features[REAL], features[kind], vehicles[REAL] + vehicles[kind])
    return results


def probe_auc(real: Sequence[Floats], other: Sequence[Floats], vehicles: Sequence[str]) -> float:
    """No vehicle is on both sides of a fold, so the probe cannot win by knowing a donor."""
    if min(len(set(vehicles[: len(real)])), len(set(vehicles[len(real) :]))) < FOLDS:
        return float("nan")
    truth = np.repeat([0, 1], [len(real), len(other)])
    probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=100, class_weight="balanced", max_iter=1000))
    folds = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0)
    guesses = cross_val_predict(
        probe, np.array([*real, *other]), truth, groups=vehicles, cv=folds, method="decision_function"
    )
    return float(roc_auc_score(truth, guesses))
