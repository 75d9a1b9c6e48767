"""The settings of `boxplace suite`."""

from pathlib import Path

from pydantic import Field

from boxplace.settings import LocalPath, PrepareSettings

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("specs").glob("*.yaml"))}
MAX_GROUPS = 10_000


class SuiteSettings(PrepareSettings):
    dir: LocalPath
    """The folder to write. The same command again resumes it."""
    split: str | None = None
    """An official split or one from splits.json; by default the validation scenes."""
    spec: str = Field("heading-sweep", description=f"A YAML file, or one of {', '.join(BUILT_IN)}.")
    groups: int | None = Field(None, ge=1, le=MAX_GROUPS)
    """How many vehicles to show at every level; by default as the spec says."""
    seed: int = Field(0, ge=0)
    """Seeds frames, places and looks."""
    meshes: LocalPath | None = None
    """A folder with glTF files in a folder per class, instead of the built-in vehicles."""
