"""The manual: its generated page, its links and its commands."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from boxplace_flows.cli import app

PROJECT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]}
# So that each takes seconds.
LESS = {"augment": ["--workers", "1"], "suite": ["--groups", "1", "--workers", "1"], "train": ["--batch", "2"]}
AT_MOST = {"--edits": "3", "--minutes": "0.01"}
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


def detect_every_label(suite, results):
    """Stands in for the user's detector."""
    results.mkdir()
    for tables in (path.parent for path in suite.glob("variants/*/*/sample.json")):
        found = {row["token"]: [] for row in json.loads((tables / "sample.json").read_text())}
        for row in json.loads((tables / "sample_annotation.json").read_text()):
            found[row["sample_token"]].append(row | {"detection_name": "car", "detection_score": 1})
        (results / f"{tables.parent.name}.json").write_text(json.dumps({"results": found}))


def test_the_manuals_commands_run(swept, town, meshes, tmp_path):
    """Those for clusters and deployments run in their own tests, and the benchmarks' take hours."""
    sample = town.catalogue.scenes[0].samples[0]
    (tmp_path / "aimed.csv").write_text(f"sample,category,x_m,y_m,yaw_deg\n{sample},car,14,3.5,180\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", SHELL], cwd=tmp_path, text=True, bufsize=1, **pipes) as shell:
        for page in ("quickstart", "README", "formats", "data", "generators", "tracks", "training", "suites"):
            for words in commands(page):
                source = swept.dataroot if words[0] == "suite" else town.dataroot
                names = {"DATAROOT": str(source), "/data/nuscenes": str(source), "SAMPLE": sample, "STORE": "store"}
                words = [AT_MOST.get(flag) or names.get(w, w) for flag, w in zip(["", *words], words, strict=False)]
                if words[0] == "augment":
                    words += ["--edits", "3"] * ("--plan" not in words)
                    shutil.rmtree(tmp_path / words[2], ignore_errors=True)
                elif words[0] == "export":
                    shutil.rmtree(tmp_path / words[2], ignore_errors=True)
                elif words[0] == "score":
                    detect_every_label(tmp_path / words[1], tmp_path / words[2])
                print(json.dumps(words + LESS.get(words[0], [])), file=shell.stdin)
                output = []
                while (line := shell.stdout.readline()) and not line.startswith("STATUS"):
                    output.append(line)
                assert line == "STATUS 0\n", f"{page}: boxplace {shlex.join(words)}\n{''.join(output)}"
    assert all((tmp_path / name).exists() for name in ("store.html", "picture.png", "MODEL", "results/score"))
