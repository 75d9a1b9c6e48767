"""Trains the shipped judge on a town's training scenes: `python infra/town_judge.py TOWN`."""

import sys
from pathlib import Path

from boxplace.benchmarking.heading_model import train_heading_model
from boxplace.benchmarking.judge import TOWN_JUDGE, save_judge
from boxplace.benchmarking.sights import prepare_sights, read_sights
from boxplace.datasets.opening import open_dataset
from boxplace.preparing.scene_cache import prepare_here
from boxplace.progress import show_progress

STEPS = 6000

if __name__ == "__main__":
    show_progress()
    town = open_dataset(Path(sys.argv[1]))
    views = read_sights(prepare_here(prepare_sights, town, town.catalogue.select(), "views"))
    save_judge(train_heading_model(list(views["sight"]), True, STEPS, seed=0), TOWN_JUDGE)
