import os
import shutil

import pytest
from mlflow import MlflowClient

from boxplace.files import home
from boxplace.models.card import TOWN_MODEL


def test_the_demo_runs_offline_and_ends_by_naming_its_report(cli, tmp_path):
    output = cli("demo", cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")})
    page = tmp_path / output.splitlines()[-1].removeprefix("Report: ")
    assert (
        page.read_text().count("<figure>") == 24 and (page.parent / "export" / "v1.0-town" / "instance.json").exists()
    )
    assert "all 24 edits pass" in cli("validate", page.parent / "store")
    client = MlflowClient(f"sqlite:///{home() / 'mlflow.db'}")
    run = client.search_runs([client.get_experiment_by_name("boxplace").experiment_id])[0]
    assert run.info.status == "FINISHED" and run.data.params["headings"] == "uniform"
    assert run.data.metrics["edits"] == 24 and run.data.metrics["edits_per_second"] > 0
    assert run.data.metrics["checker/vehicles"] >= 10
    assert any(name.startswith("rejected/") for name in run.data.metrics)
    assert [item.path for item in client.list_artifacts(run.info.run_id)] == ["bank.png", "before-and-after.png"]


def test_a_dry_run_tells_coverage_and_cost_and_flags_override_the_config(cli, town, tmp_path):
    (tmp_path / "run.yaml").write_text("edits: 9\ngenerator: diffusion\nclasses: [truck]\nscenes: town-7-0000\n")
    output = cli("augment", town.dataroot, "store", "--config", "run.yaml", "--edits", 5, "--dry-run", cwd=tmp_path)
    assert "Would make 5 of 5" in output and "By class: truck: 5" in output and "Expect about" in output
    assert list(tmp_path.iterdir()) == [tmp_path / "run.yaml"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["prepare", "."], ".: not a dataset"),
        (["augment", "TOWN", "store", "--edits", "0"], "edits: Input should be greater than or equal to 1"),
        (
            ["augment", "TOWN", "store", "--config", "typo.yaml"],
            "typo.yaml: edit: no such setting; did you mean 'edits'",
        ),
        (["augment", "TOWN", "store", "--model", "."], ".: not a boxplace model"),
        (["augment", "TOWN", "store", "--model", "broken", "--edits", "1"], "broken: damaged model"),
        (["edit", "TOWN", "nope", "a.png", "--x", "9", "--y", "0", "--yaw-deg", "0"], "has no sample 'nope'"),
        (["export", ".", "out"], ".: not a boxplace store"),
    ],
)
def test_bad_input_gets_one_line_and_no_traceback(cli, town, tmp_path, arguments, message):
    (tmp_path / "typo.yaml").write_text("edit: 3")
    shutil.copytree(TOWN_MODEL, tmp_path / "broken")
    (tmp_path / "broken" / "prompts.safetensors").write_text("cut off")
    output = cli(*(town.dataroot if word == "TOWN" else word for word in arguments), fails=True, cwd=tmp_path)
    *before, error = output.splitlines()
    assert error.startswith("Error: ") and message in error and not any("rror" in line for line in before)
