import shutil

import pytest

from boxplace.models.card import TOWN_MODEL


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
