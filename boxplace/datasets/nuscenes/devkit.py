"""Takes single functions from the devkit, whose package needs seconds to import its plotting and its learning."""

import ast
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any


@cache
def devkit_function(module: str, name: str) -> Any:
    """From a module that uses the rest of the devkit only in annotations."""
    package: Any = find_spec("nuscenes")
    path = Path(package.origin).parent / f"{module.replace('.', '/')}.py"
    tree = ast.parse(path.read_bytes())
    tree.body = [node for node in tree.body if not (isinstance(node, ast.ImportFrom) and node.module == "nuscenes")]
    names: dict[str, Any] = {"__name__": f"nuscenes.{module}", "NuScenes": object}
    exec(compile(tree, path, "exec"), names)
    return names[name]
