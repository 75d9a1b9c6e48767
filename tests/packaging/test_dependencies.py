import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

PROJECT = Path(__file__).parents[2]
OPTIONAL = {"nuscenes"}  # The one benchmark that imports it says when it is missing.


def canonical(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imports_in(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_import_is_a_declared_dependency():
    config = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    folders = [PROJECT / package for package in config["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
    imported = {name.partition(".")[0] for folder in folders for name in imports_in(folder)}
    imported -= sys.stdlib_module_names | {folder.name for folder in folders} | OPTIONAL
    declared, providers = set(map(canonical, config["project"]["dependencies"])), packages_distributions()
    assert "torch" in imported
    assert [name for name in imported if declared.isdisjoint(map(canonical, providers.get(name, [])))] == []
