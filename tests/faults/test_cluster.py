"""A scheduler and workers that are started apart, and an S3 server."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from boxplace.files import home
from boxplace.models.card import TOWN_MODEL
from boxplace.store.store import Store


def bucket(s3):
    import s3fs

    return s3fs.S3FileSystem(
        key=s3["AWS_ACCESS_KEY_ID"],
        secret=s3["AWS_SECRET_ACCESS_KEY"],
        endpoint_url=s3["AWS_ENDPOINT_URL"],
        use_listings_cache=False,
    )


def test_a_gpu_worker_is_pre_empted_and_another_finishes_a_store_on_s3(town, undisturbed, cluster, s3, start, tmp_path):
    (flags, whole), files, own_home = undisturbed, bucket(s3), tmp_path / "home"
    first = cluster.hire("--resources", "GPU=1", "--nthreads", 2, **s3)
    spare = cluster.hire()  # It could not reach the store, and is not asked.
    words = ("augment", town.dataroot, "s3://bucket/store", *flags, "--scheduler", cluster.address, "--export", "out")
    run = start("boxplace", *words, BOXPLACE_HOME=own_home, **s3)
    assert run.until(lambda: files.glob("bucket/store/shards/default/*")[1:]), run.output
    spare.stop()
    first.stop()
    cluster.hire("--resources", "GPU=1", **s3)
    assert "has gone" in run.ended()
    files.get("bucket/store", str(tmp_path / "copy"), recursive=True)
    assert Store(tmp_path / "copy").content_digest() == whole.content_digest()
    assert len(json.loads((tmp_path / "here" / "out" / "v1.0-town" / "boxplace_edits.json").read_text())) == 12
    assert [any(one.glob("cache/habits-*/*.arrow")) for one in (*cluster.homes, own_home)] == [True, False, True, True]
    written = [path for folder in (tmp_path, os.environ["PREFECT_HOME"]) for path in Path(folder).rglob("*")]
    secret = s3["AWS_SECRET_ACCESS_KEY"].encode()
    assert own_home / "mlflow.db" in written and not [p for p in written if p.is_file() and secret in p.read_bytes()]


@pytest.mark.parametrize("hidden", ["source", pytest.param("model", marks=pytest.mark.slow)])
def test_a_worker_that_cannot_see_something_fails_the_start(town, cluster, own_disk, start, tmp_path, hidden):
    model = shutil.copytree(TOWN_MODEL, tmp_path / "model")
    cluster.hire(inside=own_disk({"source": town.dataroot, "model": model}[hidden], "ro"))
    run = start("boxplace", "augment", town.dataroot, "store", "--model", model, "--scheduler", cluster.address)
    assert f"cannot see the {hidden}" in run.ended(fails=True) and not (tmp_path / "here" / "store").exists()


@pytest.mark.slow
def test_a_model_is_trained_on_s3_resumed_elsewhere_and_paints_on_a_cluster(
    town, cluster, own_disk, s3, start, tmp_path
):
    training = ("train", town.dataroot, "s3://bucket/model", "--batch", 2, "--previews", 0)
    start("boxplace", *training, "--steps", 2, **s3).ended()
    output = start("boxplace", *training, "--steps", 4, BOXPLACE_HOME=tmp_path / "other", **s3).ended()
    assert "Resuming s3://bucket/model at step 2" in output
    assert json.loads(bucket(s3).cat("bucket/model/model.json"))["trained_steps"] == 4

    bucket(s3).put(str(TOWN_MODEL), "bucket/shipped", recursive=True)
    cluster.hire(inside=own_disk(home(), "ro"), **s3)
    words = ("--model", "s3://bucket/shipped", "--edits", 3, "--scheduler", cluster.address)
    assert "Made 3 of 3" in start("boxplace", "augment", town.dataroot, "store", *words, **s3).ended()


def test_on_s3_the_first_writer_wins_and_a_model_goes_there_and_back(s3, tmp_path):
    """In a process of its own, whose S3 client has the server's variables."""
    model = shutil.copytree(TOWN_MODEL, tmp_path / "model", ignore=shutil.ignore_patterns("fast"))
    (model / "checkpoint.safetensors").write_text("stays behind")
    program = f"""
from pathlib import Path
from boxplace.locations import located
from boxplace.models.card import model_digest
from boxplace.models.remote import local_copy, upload
from boxplace.store.nodes import Nodes

nodes, model, url = Nodes(located("s3://bucket/race")), Path({str(model)!r}), located("s3://bucket/there")
for writer in (1, 2):
    nodes.put_group("shard", {{"writer": writer}})
upload(model, url)
copy = local_copy(url)
print(nodes.attributes("shard"), model_digest(copy) == model_digest(model), list(copy.glob("check*")))
"""
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | s3, text=True)
    assert output == "{'writer': 1} True []\n"


@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        ("s3://bucket/none", {}, "s3://bucket/none: no such store"),
        ("s3://bucket/none", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "s3://bucket/none: "),
        ("s3://tester:hun/ter2@bucket/none", {}, "no password"),
    ],
)
def test_a_bad_url_or_key_is_one_line_without_the_key(s3, start, url, variables, message):
    output = start("boxplace", "validate", url, **s3 | variables).ended(fails=True)
    assert message in output and "ter2" not in output and len(output.splitlines()) == 1
    assert ("no such store" in output) == ("no such store" in message)
