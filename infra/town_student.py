"""Packs the shipped model's fast sampler, and checks it again as it is then: `town_student.py TOWN`."""

import sys
from pathlib import Path

from boxplace.benchmarking.vouching import trial_for, vouch
from boxplace.datasets.opening import open_dataset
from boxplace.models.card import FAST_FOLDER, PACKED_FILE, TOWN_MODEL, WEIGHTS_FILE, write_card
from boxplace.models.folder import load_model
from boxplace.models.packing import pack
from boxplace.preparing.scene_cache import prepare_here
from boxplace.settings import PrepareSettings

folder, settings = TOWN_MODEL / FAST_FOLDER, PrepareSettings(dataroot=Path(sys.argv[1]))
student = load_model(folder)
for name in ("unet", "controlnet"):
    pack(getattr(student, name), folder / name / PACKED_FILE)
    (folder / name / WEIGHTS_FILE).unlink()
write_card(student.card.model_copy(update={"is_packed": True}), folder)
trial = trial_for(TOWN_MODEL, open_dataset(settings.dataroot), settings.bank_scenes, prepare_here)
print(vouch(TOWN_MODEL, trial).model_dump(include={"fast": {"check"}}))
