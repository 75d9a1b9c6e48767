"""The benchmark's judge: a heading model that has seen only real pictures, and shares nothing with the verifier."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from boxplace.benchmarking.cases import MAX_JUDGE_ERROR_RAD
from boxplace.benchmarking.heading_model import HeadingModel, train_heading_model
from boxplace.benchmarking.settings import CaseSettings
from boxplace.benchmarking.sights import prepare_sights, read_sights
from boxplace.checks.pose import is_town
from boxplace.datasets.catalogue import SceneEntry
from boxplace.datasets.index import Dataset
from boxplace.drafts import staged
from boxplace.errors import BoxplaceError
from boxplace.files import cache, digest
from boxplace.models.card import TOWN_MODEL
from boxplace.preparing.scene_cache import Prepare
from boxplace.progress import log

JUDGE_FORMAT = 1
TOWN_JUDGE = TOWN_MODEL.with_name("town_judge.safetensors")
MIN_VIEWS = 30
_EPOCHS, _STEPS = 80, (300, 20_000)


def read_views(
    settings: CaseSettings, dataset: Dataset, scenes: Sequence[SceneEntry], prepare: Prepare
) -> tuple[Path, pd.DataFrame]:
    """The judge's file, and the views that meet the paper's rules, with its errors and `is_well_read`."""
    judge, views = _judge_and_views(settings, dataset, scenes, prepare)
    views = views[views["meets_paper"]]
    if views.empty:
        raise BoxplaceError(f"{dataset.dataroot}: shows no car, truck or bus that is large and clear enough")
    views = views.assign(**load_judge(judge).errors(list(views["sight"])).set_index(views.index))
    return judge, views.assign(is_well_read=views["heading_error_rad"] <= MAX_JUDGE_ERROR_RAD)


def _judge_and_views(
    settings: CaseSettings, dataset: Dataset, scenes: Sequence[SceneEntry], prepare: Prepare
) -> tuple[Path, pd.DataFrame]:
    """The judge's file, and the real views in these scenes that it has not been trained on."""
    files = prepare(prepare_sights, dataset, scenes, "views to judge")
    views = read_sights(files)
    if settings.judge or is_town(dataset):
        return (settings.judge or TOWN_JUDGE).resolve(), views
    others = [scene for scene in dataset.catalogue.donors_for(scenes) if not scene.held_out and scene not in scenes]
    if others:
        files = prepare(prepare_sights, dataset, others[:: -(-len(others) // settings.bank_scenes)], "views to learn")
        lessons = read_sights(files)
    else:
        log.warning("There is no training scene: the judge learns from half of the vehicles, and judges the rest.")
        is_lesson = views["instance"].map(lambda name: zlib.crc32(name.encode()) % 2 == 0).astype(bool)
        lessons, views = views[is_lesson], views[~is_lesson]
    if len(lessons) < MIN_VIEWS:
        raise BoxplaceError(f"{dataset.dataroot}: has {len(lessons)} views for a judge, which needs {MIN_VIEWS}")
    path = cache() / f"judges-{JUDGE_FORMAT}" / f"{digest([file.name for file in files], bool(others))}.safetensors"
    if not path.exists():
        steps = min(max(_EPOCHS * len(lessons) // 32, _STEPS[0]), _STEPS[1])
        save_judge(train_heading_model(list(lessons["sight"]), False, steps, seed=0), path)
    return path, views


def save_judge(model: HeadingModel, path: Path) -> None:
    weights = {name: values.cpu().contiguous() for name, values in model.state_dict().items()}
    with staged(path) as draft:
        save_file(weights, draft, {"judge": "town" if model.for_town else "resnet"})


@lru_cache(maxsize=1)
def load_judge(path: Path) -> HeadingModel:
    try:
        with safe_open(path, "pt") as file:
            model = HeadingModel((file.metadata() or {})["judge"] == "town", download=False)
        model.load_state_dict(load_file(path))
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise BoxplaceError(f"{path}: not a judge ({str(error).splitlines()[0]})") from None
    return model.eval()
