import shutil

import pytest
import torch

from boxplace.benchmarking.figures import Figure
from boxplace.benchmarking.quality import Quality
from boxplace.benchmarking.vouching import trial_for, vouch
from boxplace.errors import BoxplaceError
from boxplace.models.card import TOWN_MODEL, model_digest, painting_folder, read_card, write_card
from boxplace.models.packing import pack, unpack
from boxplace.preparing.crops import prepare_crops
from boxplace.preparing.scene_cache import prepare_here
from boxplace.settings import TrainSettings
from boxplace.training.distilling import Distiller


@pytest.fixture
def distiller(town, tmp_path):
    scenes = town.catalogue.scenes[:1]

    def make(name, steps, **more):
        if not (tmp_path / name).exists():
            shutil.copytree(TOWN_MODEL, tmp_path / name, ignore=shutil.ignore_patterns("fast"))
        settings = TrainSettings(
            dataroot=town.dataroot, model=tmp_path / name, batch=2, previews=1, distil_steps=steps, **more
        )
        return Distiller(settings, [prepare_crops(town, scenes[0]).path], scenes)

    return make


@pytest.mark.slow
def test_a_student_that_fails_its_check_is_not_the_default(distiller, town, notebook, tmp_path):
    folder = tmp_path / "model"
    blind = distiller("model", 1)
    for weight in blind.model.controlnet.controlnet_cond_embedding.parameters():
        weight.data.zero_()
    blind.run(notebook)
    student = blind.model.card
    assert painting_folder(folder, None) == folder and painting_folder(folder, True) == folder / "fast"
    only_full = student.fast.model_copy(update={"sides_px": (96,)})
    write_card(student.model_copy(update={"fast": only_full}), folder / "fast")
    (line,) = vouch(folder, trial_for(folder, town, 3, prepare_here, cases=8)).fast.check
    assert line.startswith("96 px fails on") and painting_folder(folder, None) == folder


def test_a_student_counts_only_as_long_as_its_teacher_is_unchanged(tmp_path):
    folder = shutil.copytree(TOWN_MODEL, tmp_path / "model")
    assert painting_folder(folder, None) == folder / "fast" and painting_folder(folder, False) == folder
    write_card(read_card(folder).model_copy(update={"trained_steps": 1}), folder)
    assert painting_folder(folder, None) == folder
    with pytest.raises(BoxplaceError, match="has no fast sampler"):
        painting_folder(folder, True)


def test_interrupted_distilling_resumes_to_the_same_weights(distiller, notebook, tmp_path):
    distiller("whole", 3).run(notebook)
    notebook.stop_at_picture = True
    with pytest.raises(KeyboardInterrupt):
        distiller("broken", 3, checkpoint_minutes=1e-9).run(notebook)
    resumed = distiller("broken", 3)
    assert resumed.state.step == 1
    resumed.run(notebook)
    assert model_digest(tmp_path / "broken") == model_digest(tmp_path / "whole")


def test_a_crop_gets_the_least_size_that_passed_and_loses_nothing():
    card = read_card(TOWN_MODEL / "fast")
    card = card.model_copy(update={"fast": card.fast.model_copy(update={"passed_sides_px": (60, 96)})})
    assert [card.side_for(crop_px) for crop_px in (20, 60, 61, 400)] == [60, 60, 96, 96]
    assert read_card(TOWN_MODEL).side_for(20) == 96


@pytest.mark.parametrize(
    ("name", "values", "short"),
    [
        ("fid", [109, 109], []),
        ("fid", [111, 111], ["FID"]),
        ("fid", [100, 130], []),  # Within the seeds' spread.
        ("fid", [float("nan")] * 2, ["FID"]),
        ("variety", [200, 200], []),
        ("variety", [89, 89], ["variety"]),
    ],
)
def test_a_figure_may_be_a_tenth_worse(name, values, short):
    own, usual = (Quality({name: Figure.over(numbers)}) for numbers in (values, [100, 100]))
    assert own.shortfalls(usual, [name]) == short


def test_packed_weights_come_back_within_a_hundredth_of_the_largest(tmp_path):
    torch.manual_seed(0)
    own, other = (torch.nn.Sequential(torch.nn.Conv2d(3, 7, 3), torch.nn.Linear(7, 5)) for _ in range(2))
    pack(own.to(memory_format=torch.channels_last), tmp_path / "packed.npz")
    unpack(other, tmp_path / "packed.npz")
    largest = max(weight.abs().max().item() for weight in own.parameters())
    torch.testing.assert_close(other.state_dict(), own.state_dict(), rtol=0, atol=largest / 100)
