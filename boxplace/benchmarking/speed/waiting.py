"""How long training waits for its data. `small` takes the shortest steps, so it waits the most."""

from pathlib import Path
from tempfile import TemporaryDirectory

from boxplace.arrays import Pixels
from boxplace.benchmarking.speed.rows import Row
from boxplace.datasets.opening import open_dataset
from boxplace.preparing.crops import prepare_crops
from boxplace.preparing.scene_cache import Prepare
from boxplace.settings import TrainSettings
from boxplace.training.inpainting import train

MAX_WAIT_SHARE = 0.1
_MAX_SCENES = 4


class _Last(dict[str, float]):
    def metrics(self, values: dict[str, float], step: int = 0) -> None:
        self.update(values)

    def picture(self, name: str, pixels: Pixels) -> None:
        pass


def training_rows(dataroot: Path, version: str | None, steps: int, prepare: Prepare) -> list[Row]:
    dataset, last = open_dataset(dataroot, version), _Last()
    scenes = dataset.catalogue.select()[:_MAX_SCENES]
    with TemporaryDirectory() as folder:
        settings = TrainSettings(dataroot=dataroot, model=Path(folder), steps=steps, previews=0)
        train(settings, prepare(prepare_crops, dataset, scenes, "training crops"), scenes, last)
    what = "Share of the time in training that the model waits for data"
    detail = f"`small`, {steps} steps, {last['steps_per_second']:.1f} a second"
    return [Row("training_wait", what, last["data_wait_share"], "{:.1%}", at_most=MAX_WAIT_SHARE, detail=detail)]
