import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import trimesh
from hypothesis import settings
from PIL import Image

# Before any import reads them: no test touches the user's cache, Prefect profile or servers.
_SCRATCH = Path(tempfile.mkdtemp(prefix="boxplace-tests-"))
for _name in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI", "BOXPLACE_DATAROOT", "BOXPLACE_MODEL"):
    os.environ.pop(_name, None)
os.environ.update(OMP_NUM_THREADS="1", BOXPLACE_HOME=str(_SCRATCH / "home"), PREFECT_HOME=str(_SCRATCH / "prefect"))

# For the processes started from here: otherwise glibc hands memory back, and each tensor faults its pages in afresh.
os.environ.update(dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(1 << 28)))

import boxplace_flows  # noqa: E402, F401 (sets how torch waits)
from boxplace.augmenting.job import open_store, plan_job  # noqa: E402
from boxplace.augmenting.resuming import pending_shards  # noqa: E402
from boxplace.augmenting.shard import augment_shard  # noqa: E402
from boxplace.augmenting.validation import validate_store  # noqa: E402
from boxplace.datasets.opening import open_dataset  # noqa: E402
from boxplace.settings import AugmentSettings  # noqa: E402
from boxplace.town.writer import write_town  # noqa: E402

# Or each data loader's process would import torch and diffusers again.
multiprocessing.set_forkserver_preload(["boxplace.training.data", "boxplace.training.layer_data"])
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each of the two test processes has its own cache, so tests that share costly data stay in one."""
    for item in items:
        group = next(
            (name for name in ("real", "services", "swept", "start") if name in item.fixturenames), item.path.stem
        )
        item.add_marker(pytest.mark.xdist_group(group))
    # The longest start first, so that neither process is left alone with one at the end.
    items.sort(
        key=lambda item: not {"services", "swept", "real", "start", "meshes", "installed"} & set(item.fixturenames)
    )


def pytest_unconfigure():
    shutil.rmtree(_SCRATCH, ignore_errors=True)


@pytest.fixture(scope="session")
def outside():
    """A folder with real recordings in `data/` and the independent checker in `tools/`."""
    if not os.environ.get("BOXPLACE_TEST_DATA"):
        pytest.skip("BOXPLACE_TEST_DATA is not set")
    return Path(os.environ["BOXPLACE_TEST_DATA"])


@pytest.fixture(scope="session")
def real(outside):
    return open_dataset(outside / "data" / "nuscenes-2scenes")


@pytest.fixture(scope="session")
def check_export(outside):
    def check(source, export, count):
        command = [sys.executable, outside / "tools" / "check_export.py", source, export]
        done = subprocess.run([*command, "--min-new", str(count)], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return check


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """The shipped model was trained on the town of seed 1."""
    folder = tmp_path_factory.mktemp("source") / "my town"
    write_town(folder, scenes=3, frames=4, seed=7)
    return open_dataset(folder)


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """A town with sweeps between its key frames."""
    folder = tmp_path_factory.mktemp("source") / "swept"
    write_town(folder, scenes=1, frames=6, seed=7, sweeps=True)
    return open_dataset(folder)


@pytest.fixture(scope="session")
def devkit():
    from nuscenes import NuScenes

    return lambda root: NuScenes(next(root.glob("*/sample.json")).parent.name, str(root), verbose=False)


@pytest.fixture
def town_copy(town, tmp_path):
    return Path(shutil.copytree(town.dataroot, tmp_path / "town"))


@pytest.fixture(scope="session")
def edit_table():
    def edit(dataroot, name, change):
        path = next(dataroot.glob(f"*/{name}.json"))
        rows = json.loads(path.read_text())
        change(rows)
        path.write_text(json.dumps(rows))

    return edit


@pytest.fixture(scope="session")
def augment():
    """The library's own path, without Prefect or Dask."""

    def run(dataroot, store, **values):
        job, shards = plan_job(AugmentSettings(dataroot=dataroot, store=store, **values))
        opened = open_store(job, shards)
        for shard in pending_shards(opened, job.dataset, shards):
            augment_shard(job, shard)
        return opened

    return run


@pytest.fixture(scope="session")
def store(town, augment, tmp_path_factory):
    made = augment(town.dataroot, tmp_path_factory.mktemp("made") / "store", edits=40, headings="uniform")
    validate_store(made.path)
    return made


class Notebook:
    """Takes what training tells MLflow."""

    def __init__(self):
        self.losses, self.pictures, self.stop_at_picture = [], [], False

    def metrics(self, values, step=0):
        self.losses.append(values.get("loss", values.get("fast/loss")))

    def picture(self, name, pixels):
        self.pictures.append(name)
        if self.stop_at_picture:
            self.stop_at_picture = False
            raise KeyboardInterrupt


@pytest.fixture
def notebook():
    return Notebook()


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, program="boxplace", fails=False, **options):
        command = [Path(sys.executable).with_name(program), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        output = done.stdout + done.stderr
        assert (done.returncode != 0) == fails, output
        assert "Traceback" not in output, output
        return output

    return run


@pytest.fixture
def meshes(tmp_path):
    """A van with a textured body and a green nose, on a shadow plane, in centimetres, facing +z as glTF says."""
    body, nose = (
        trimesh.creation.box([200, 180, 400]),
        trimesh.creation.box([200, 100, 100]).apply_translation([0, -40, 250]),
    )
    texture = trimesh.visual.material.PBRMaterial(
        baseColorTexture=Image.new("RGB", (8, 8), "blue").convert("P"), metallicFactor=0
    )
    body.visual = trimesh.visual.TextureVisuals(uv=np.full((8, 2), 0.5), material=texture)
    nose.visual.vertex_colors = (0, 255, 0, 255)
    (tmp_path / "meshes" / "Car").mkdir(parents=True)
    floor = trimesh.creation.box([400, 0.1, 800]).apply_translation([0, -90, 0])
    trimesh.Scene([body, nose, floor]).export(tmp_path / "meshes" / "Car" / "van.glb")
    return tmp_path / "meshes"


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find


@pytest.fixture
def tiny_depth_model(tmp_path, monkeypatch):
    import torch
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Dinov2Config

    stages = {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
    backbone = Dinov2Config(image_size=28, hidden_size=12, num_attention_heads=1, **stages)
    sizes = {"reassemble_hidden_size": 12, "neck_hidden_sizes": [4] * 4, "fusion_hidden_size": 8, "head_hidden_size": 4}
    torch.manual_seed(0)
    network = DepthAnythingForDepthEstimation(
        DepthAnythingConfig(backbone_config=backbone, initializer_range=0.3, **sizes)
    )
    network.head.conv3.bias.data += 1e3
    network.save_pretrained(tmp_path / "depth")
    monkeypatch.setenv("BOXPLACE_DEPTH", str(tmp_path / "depth"))
