"""What a suite's folder says about itself."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from boxplace.errors import BoxplaceError
from boxplace.files import digest
from boxplace.store.store import Store
from boxplace.suites.spec import Level, Spec

CONTROL = "control"
MANIFEST, STORE, VARIANTS = "suite.json", "store", "variants"


class Recipe(BaseModel):
    """All that decides what a suite holds."""

    format_version: Literal[1] = 1
    spec: Spec
    seed: int
    version: str
    source_fingerprint: str
    generator_digest: str
    scenes: list[str]  # Those that it could draw on.


class Case(BaseModel):
    """One group's vehicle at one level, in the frame that is scored. The pose is in that frame's ego coordinates."""

    group: str
    variant: str
    scene: str
    sample: str
    token: str
    vehicle_class: str
    look: str
    x_m: float
    y_m: float
    yaw_deg: float
    speed_m_s: float
    length_m: float
    width_m: float
    height_m: float
    visible_share: float


class Shortfall(BaseModel):
    group: str
    range_m: tuple[float, float] | None = None
    reason: str


class Manifest(Recipe):
    name: str
    digest: str = ""
    levels: dict[str, Level]  # By variant.
    left_out: list[str]  # Classes that the spec asks for, and that the meshes or the source's tables lack.
    samples: dict[str, list[str]]  # By scene: the key frames of every variant's dataroot.
    cases: list[Case]  # Of whole groups only.
    shortfall: list[Shortfall]

    @property
    def groups(self) -> int:
        return len(self.cases) // len(self.levels)

    def sealed(self, store: Store) -> Self:
        """With the digest of what it says and of every edit's pixels and returns."""
        content = self.model_dump(mode="json", exclude={"name", "digest"})
        return self.model_copy(update={"digest": digest(content, store.content_digest())})


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise BoxplaceError(
            f"{folder}: no finished suite ({MANIFEST} is missing); `boxplace suite` builds or resumes one"
        )
    try:
        manifest = Manifest.model_validate_json(path.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"][:1]), problem["msg"]])
        raise BoxplaceError(f"{path}: not a suite that this release can read ({cause})") from None
    if manifest.sealed(Store(folder / STORE)).digest != manifest.digest:
        raise BoxplaceError(f"{path}: it or the store beside it has changed since the suite was built")
    return manifest
