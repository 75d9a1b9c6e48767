"""The check that a distilled model must pass, at each of its sizes, before it paints by default."""

from pathlib import Path

from boxplace.benchmarking.quality import Trial
from boxplace.benchmarking.settings import CaseSettings
from boxplace.datasets.index import Dataset
from boxplace.models.batching import Batcher
from boxplace.models.card import FAST_FOLDER, ModelCard, read_card, write_card
from boxplace.models.folder import load_model
from boxplace.preparing.scene_cache import Prepare
from boxplace.progress import Progress

CASES, SEEDS = 96, 3


def trial_for(folder: Path, dataset: Dataset, bank_scenes: int, prepare: Prepare, cases: int = CASES) -> Trial:
    """On validation scenes, where the data has any."""
    scenes = dataset.catalogue.select(for_testing=True)[:bank_scenes]
    settings = CaseSettings(dataroot=dataset.dataroot, bank_scenes=bank_scenes, cases=cases, seeds=SEEDS)
    return Trial(settings, dataset, scenes, read_card(folder), prepare)


def vouch(folder: Path, trial: Trial) -> ModelCard:
    """Compares the model's student with its own full sampler, and records the verdict in the student's card."""
    card = read_card(folder / FAST_FOLDER)
    assert card.fast
    taught = trial.paint(Batcher(load_model(folder).for_painting()).paint, card.side_px)
    student, passed, lines = Batcher(load_model(folder / FAST_FOLDER).for_painting()), [], []
    for side_px in Progress("Checking the fast sampler", len(card.fast.sides_px), "sizes").over(card.fast.sides_px):
        own, usual = (trial.judge(paintings, side_px) for paintings in (trial.paint(student.paint, side_px), taught))
        if not (shortfalls := own.shortfalls(usual)):
            passed.append(side_px)
        verdict = f"fails on {' and '.join(shortfalls)}" if shortfalls else "passes"
        lines.append(f"{side_px} px {verdict}: {own}, against {usual}, on {len(trial):,} paintings")
    fast = card.fast.model_copy(update={"passed_sides_px": tuple(passed), "check": tuple(lines)})
    write_card(card := card.model_copy(update={"fast": fast}), folder / FAST_FOLDER)
    return card
