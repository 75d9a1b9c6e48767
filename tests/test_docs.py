"""The manual: its generated page, its links and its commands."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from itertools import pairwise
from pathlib import Path

import pytest
import typer

from boxplace.report.outcome import Outcome
from boxplace.store.store import Store
from boxplace_flows.cli import app

PROJECT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]}
# So that each takes seconds.
LESS = {"augment": "--workers 1", "suite": "--workers 1 --groups 1", "train": "--workers 1 --batch 2 --previews 0"}
AT_MOST = {"--edits": "3", "--minutes": "0.01"}
NAMES = {"DATAROOT": "town", "/data/nuscenes": "town", "STORE": "store"}
# One process runs them all, as it is told them: each command's own start would take ten times its work.
SHELL = """
import json, sys
from boxplace_flows.cli import main
for line in sys.stdin:
    sys.argv[1:] = json.loads(line)
    try:
        main()
    except SystemExit as end:
        print("STATUS", end.code or 0, flush=True)
"""


def commands(page):
    for block in re.findall(r"```sh\n(.*?)```", PAGES[page].read_text(), re.S):
        for line in re.split(r"\n|&&", re.sub(r"\\\n| \[--.*?\]", "", block)):
            if line.strip().startswith("boxplace "):
                yield shlex.split(line, comments=True)[1:]


def test_the_settings_page_is_current():
    page = runpy.run_path(str(PROJECT / "infra" / "settings_page.py"))["page"]()
    assert (PROJECT / "docs" / "settings.md").read_text() == page, "run `make docs`"


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_somewhere_and_each_command_parses(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
    for words in commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        command.make_context("boxplace", words)


def test_the_architecture_page_lists_the_layers_that_the_imports_are_held_to():
    contract = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][-1]
    table = PAGES["architecture"].read_text().split("| Packages |")[1].split("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in table.splitlines()[2:]]
    assert [" | ".join(row) for row in reversed(rows)] == contract["layers"]


def detect_every_label(suite, results):
    """Stands in for the user's detector."""
    results.mkdir()
    for tables in (path.parent for path in suite.glob("variants/*/*/sample.json")):
        found = {row["token"]: [] for row in json.loads((tables / "sample.json").read_text())}
        for row in json.loads((tables / "sample_annotation.json").read_text()):
            found[row["sample_token"]].append(row | {"detection_name": "car", "detection_score": 1})
        (results / f"{tables.parent.name}.json").write_text(json.dumps({"results": found}))


def prepared(words, folder):
    """A command for the quick start's town, with what a reader would have by then."""
    values, names = AT_MOST, NAMES
    if words[0] == "edit" or (words[0] == "augment" and "--plan" in words):
        edits = Outcome.of_store(Store(folder / "first")).edits.query("vehicle_class == 'car'")
        car = edits.assign(category="car")[["sample", "category", "x_m", "y_m", "yaw_deg"]].head(1)
        car.to_csv(folder / "aimed.csv", index=False)  # Perfect results leave `score` nothing to aim at.
        sample, _, *pose = map(str, car.iloc[0])
        values, names = values | dict(zip(("--x", "--y", "--yaw-deg"), pose, strict=True)), names | {"SAMPLE": sample}
    words = [values.get(flag) or names.get(word, word) for flag, word in pairwise(["", *words])]
    if words[0] == "augment" and "--plan" not in words:
        words += ["--edits", "3"]
    if (folder / "store").exists() and not (folder / "first").exists():
        shutil.copytree(folder / "store", folder / "first")
    if words[0] in ("augment", "export"):  # Each page starts afresh.
        shutil.rmtree(folder / words[2], ignore_errors=True)
    if words[0] == "score":
        (folder / "aimed.csv").unlink()
        detect_every_label(folder / words[1], folder / words[2])
    return words + LESS.get(words[0], "").split()


def test_the_manuals_commands_run(meshes, tmp_path):
    """Those for clusters and deployments run in their own tests, and the benchmarks' take hours."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", SHELL], cwd=tmp_path, text=True, bufsize=1, **pipes) as shell:
        for page in ("quickstart", "README", "formats", "data", "generators", "tracks", "training", "suites"):
            for words in commands(page):
                print(json.dumps(prepared(words, tmp_path)), file=shell.stdin)
                output = []
                while (line := shell.stdout.readline()) and not line.startswith("STATUS"):
                    output.append(line)
                assert line == "STATUS 0\n", f"{page}: boxplace {shlex.join(words)}\n{''.join(output)}"
    assert all((tmp_path / name).exists() for name in ("store.html", "picture.png", "MODEL", "results/score"))
