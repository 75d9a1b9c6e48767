"""Reads the YAML of settings and suite specs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from boxplace.errors import BoxplaceError

MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH = 200_000, 20
_TOO_LARGE = f"larger than the limit of {MAX_CONFIG_BYTES // 1000} kB for settings"
_TOO_DEEP = f"nested deeper than the limit of {MAX_CONFIG_DEPTH} levels"


class Config:
    """A YAML file of settings. Its values stay text, since YAML would take the heading 045 for an octal 37."""

    def __init__(self, path: Path) -> None:
        self.path, self._length = path, 0
        self._lines: dict[tuple[str, ...], int] = {}
        try:
            with path.open("rb") as file:
                content = file.read(MAX_CONFIG_BYTES + 1)
            if len(content) > MAX_CONFIG_BYTES:
                raise BoxplaceError(f"{path}: {_TOO_LARGE}")
            root = yaml.compose(content, yaml.SafeLoader)
        except OSError as error:
            raise BoxplaceError(f"{path}: cannot be read ({error.strerror})") from None
        except RecursionError:
            raise BoxplaceError(f"{path}: {_TOO_DEEP}") from None
        except (yaml.YAMLError, ValueError, OverflowError) as error:  # The last two for an escape beyond Unicode.
            cause = " ".join(str(error).replace('in "<byte string>", ', "in ").split())
            raise BoxplaceError(f"{path}: not YAML ({cause})") from None
        self.values: dict[str, Any] = (root and self._value(root, (), 0)) or {}
        if not isinstance(self.values, dict):
            raise BoxplaceError(f"{path}: must hold lines of `setting: value`")

    def error(self, keys: Sequence[str], message: str) -> BoxplaceError:
        """With the line of the value that these keys lead to, or of the nearest one around it."""
        line = next(filter(None, (self._lines.get(tuple(keys[:end])) for end in range(len(keys), 0, -1))), None)
        return BoxplaceError(f"{self.path}: {message}" + f" (line {line})" * bool(line))

    def _value(self, node: yaml.Node, keys: tuple[str, ...], depth: int) -> Any:
        """An alias counts each time that it is used."""
        self._length += 1 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        self._lines.setdefault(keys, node.start_mark.line + 1)
        if depth > MAX_CONFIG_DEPTH:
            raise self.error(keys, _TOO_DEEP)
        if self._length > MAX_CONFIG_BYTES:
            raise self.error((), f"{_TOO_LARGE}, once its aliases are written out")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*keys, str(n)), depth + 1) for n, item in enumerate(node.value)]
        merged, own = dict[str, Any](), dict[str, Any]()
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise BoxplaceError(f"{self.path}: a setting's name must be a word (line {line})")
            if key.tag.endswith(":merge"):
                for base in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    if not isinstance(base, yaml.MappingNode):
                        raise BoxplaceError(f"{self.path}: only settings can be merged with << (line {line})")
                    merged = self._value(base, (*keys, "<<"), depth + 1) | merged
            elif (name := as_key(key.value)) in own:
                first = self._lines[*keys, name]
                raise BoxplaceError(f"{self.path}: {name}: is given twice (lines {first} and {line})")
            else:
                self._lines[*keys, name] = line
                self._length += len(key.value)
                own[name] = self._value(item, (*keys, name), depth + 1)
        return merged | own


def as_key(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


def read_config(path: Path) -> dict[str, Any]:
    return Config(path).values
